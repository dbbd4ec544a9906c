//! Asking a thread that may be stuck.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;

use super::THREAD_PATIENCE;

type Question<T> = Pin<Box<dyn Future<Output = Option<T>> + Send>>;

/// A thread, with at most one question open. So its mailbox cannot fill up with them.
#[derive(Default)]
pub(super) struct Respondent<T> {
    /// With when to stop waiting for it.
    open: Option<(Question<T>, Instant)>,
    /// It stands in for a missing answer, so that no counter falls.
    pub(super) last: T,
}

impl<T> Respondent<T> {
    /// Sends the question off, unless the last one is still unanswered.
    pub(super) fn ask(&mut self, question: impl Future<Output = Option<T>> + Send + 'static) {
        self.wait();
        if self.open.is_none() {
            self.open = Some((Box::pin(question), Instant::now() + THREAD_PATIENCE));
            self.listen(Instant::now());
        }
    }

    pub(super) fn wait(&mut self) {
        if let Some((_, deadline)) = self.open {
            self.listen(deadline);
        }
    }

    pub(super) fn is_silent(&self) -> bool {
        self.open.is_some()
    }

    fn listen(&mut self, deadline: Instant) {
        if let Some(answer) = self.open.as_mut().and_then(|(open, _)| wait_until(deadline, open)) {
            self.open = None;
            if let Some(answer) = answer {
                self.last = answer;
            }
        }
    }
}

/// Blocks this thread. It tries at least once.
pub(super) fn wait_until<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(outcome) => return Some(outcome),
            Poll::Pending => thread::park_timeout(deadline.checked_duration_since(Instant::now())?),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_channel::oneshot;

    use super::*;

    #[test]
    fn a_silent_thread_is_asked_once_and_its_last_answer_stands() {
        let mut thread = Respondent::default();
        thread.ask(async { Some(1) });
        let (reply, answer) = oneshot::channel();
        thread.ask(async { answer.await.ok() });
        thread.wait();
        thread.ask(async { unreachable!("one question is open already") });
        assert_eq!((thread.last, thread.is_silent()), (1, true));

        reply.send(2).unwrap();
        thread.ask(async { Some(3) });
        assert_eq!((thread.last, thread.is_silent()), (3, false));
    }
}

//! What each request needs of the ACLs. `dispatch` reaches a handler only through its request's
//! guard, so a request that has none cannot be served.
//!
//! A guard takes out of a request what its caller may not ask, answers that part itself, and takes
//! out of the response what the caller may not see. So handlers know nothing of ACLs.

mod access;
mod cluster;
mod configs;
mod groups;
mod offsets;
mod records;
mod topics;
mod transactions;

use protocol::{Request, Str};

use self::access::Access;
pub(super) use self::records::{Reading, writable};
use super::Context;
use crate::host::Host;

/// The message of every refusal. What was missing goes to the audit log, and not to the caller.
const DENIED: Option<Str> = Some(Str::new_static("The ACLs do not allow this."));

pub(super) trait Guarded: Request + 'static {
    /// It is not asked when there is no authorizer, or about a super user.
    fn guard(self, access: &Access<'_>) -> Verdict<Self>;
}

pub(super) struct Verdict<R: Request> {
    /// What the handler gets, or the response if it is not to run.
    request: Result<R, R::Response>,
    amendments: Vec<Amendment<R::Response>>,
}

type Amendment<T> = Box<dyn FnOnce(&mut T, &Access<'_>)>;

/// Has the handler answer as much of the request as the caller may ask.
pub(super) async fn serve<H: Host, R: Guarded, F: Future<Output = R::Response>>(
    context: &Context<'_, H>,
    request: R,
    handler: impl FnOnce(R) -> F,
) -> R::Response {
    let Verdict { request, amendments } = match context.access() {
        Some(access) => request.guard(&access),
        None => Verdict::serve(request),
    };
    let mut response = match request {
        Ok(request) => handler(request).await,
        Err(refusal) => refusal,
    };
    if let Some(access) = context.access() {
        amendments.into_iter().for_each(|amend| amend(&mut response, &access));
    }
    response
}

impl<R: Request + 'static> Verdict<R> {
    fn serve(request: R) -> Self {
        Self { request: Ok(request), amendments: Vec::new() }
    }

    fn refuse(response: R::Response) -> Self {
        Self { request: Err(response), amendments: Vec::new() }
    }

    /// Withholds each item that gets a refusal, which then takes its place among the results.
    fn each<I, O: 'static>(
        mut request: R,
        items: fn(&mut R) -> &mut Vec<I>,
        results: fn(&mut R::Response) -> &mut Vec<O>,
        mut refusal: impl FnMut(&I) -> Option<O>,
    ) -> Self {
        let (mut places, mut refusals) = (0.., Vec::new());
        items(&mut request).retain(|item| {
            let refused = places.next().zip(refusal(item));
            refused.map(|refused| refusals.push(refused)).is_none()
        });
        let verdict = match items(&mut request).is_empty() && !refusals.is_empty() {
            true => Self::refuse(Default::default()),
            false => Self::serve(request),
        };
        let is_emptied = verdict.request.is_err();
        verdict.amend(move |response, _| {
            // An empty list can mean "everything" to a handler.
            results(response).retain(|_| !is_emptied);
            put_back(refusals, results(response));
        })
    }

    /// The amendment is made after those before it, by the ACLs as they are then.
    fn amend(mut self, amendment: impl FnOnce(&mut R::Response, &Access<'_>) + 'static) -> Self {
        self.amendments.push(Box::new(amendment));
        self
    }

    /// After [`Self::each`]: if no item is left, the handler still runs, with this request.
    fn or_serve(self, emptied: R) -> Self {
        Self { request: self.request.or(Ok(emptied)), ..self }
    }
}

/// Puts each refusal in its place among the results. The places rise.
pub(super) fn put_back<O>(refusals: Vec<(usize, O)>, results: &mut Vec<O>) {
    let mut served = std::mem::take(results).into_iter();
    for (place, refusal) in refusals {
        results.extend(served.by_ref().take(place - results.len()));
        results.push(refusal);
    }
    results.extend(served);
}

/// Guards requests that need one permission, and whose refusal is an error code and these fields.
macro_rules! whole {
    ($(
        $type:ty: |$request:pat_param| $operation:ident on $resource:expr
            => { $($field:ident: $value:expr),* };
    )*) => {$(
        impl Guarded for $type {
            fn guard(self, access: &Access<'_>) -> Verdict<Self> {
                type Response = <$type as protocol::Request>::Response;
                let $request = &self;
                let Err(error_code) = access.check($operation, $resource) else {
                    return Verdict::serve(self);
                };
                let mut refusal = Response::default();
                (refusal.error_code, $(refusal.$field,)*) = (error_code, $($value,)*);
                Verdict::refuse(refusal)
            }
        }
    )*};
}
use whole;

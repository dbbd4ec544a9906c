//! zstd frames, one after another, decoded as a stream since Java's do not state their size.

use std::cell::Cell;
use std::io;

use zstd::zstd_safe::{self, CParameter, DCtx, InBuffer, OutBuffer, ResetDirective};

use super::decompressor::{Stream, cut_short};
use super::window::Window;
use super::{Compression, MIB};
use crate::records::Rejection;

/// The highest levels ask for a window of 128 MiB however little they compress. That much is only
/// reserved, so the ceiling is on the part that gets written to.
const MAX_USED_WINDOW_BYTES: usize = 16 * MIB;
/// A context's tables and block buffers, generously.
const CONTEXT_OVERHEAD_BYTES: usize = MIB;
/// Room for the window of the default level.
const MAX_SPARE_BYTES: usize = 4 * MIB;

thread_local! {
    static SPARE: Cell<Option<DCtx<'static>>> = const { Cell::new(None) };
}

pub(super) struct Decoder {
    /// Taken from the thread's spare on first use, and given back when dropped.
    context: Option<DCtx<'static>>,
    output_bytes: usize,
}

impl Decoder {
    pub(super) fn new() -> Self {
        Self { context: None, output_bytes: 0 }
    }

    pub(super) fn decode(
        &mut self,
        input: &mut &[u8],
        window: &mut Window,
    ) -> Result<Stream, Rejection> {
        if input.is_empty() && self.context.is_none() {
            return Ok(Stream::Ended);
        }
        let context = self.context.get_or_insert_with(|| SPARE.take().unwrap_or_default());
        // The input is rationed too, since empty blocks cost time and yield nothing.
        let step_bytes = Compression::Zstd.read_step_bytes();
        let mut ration = InBuffer::around(&input[..input.len().min(step_bytes)]);
        let mut frame_ended = false;
        window
            .refill(step_bytes, |room| {
                let mut output = OutBuffer::around(room);
                frame_ended = context.decompress_stream(&mut output, &mut ration)? == 0;
                Ok(output.pos())
            })
            .map_err(|code| Rejection::undecodable(zstd_safe::get_error_name(code)))?;
        *input = &input[ration.pos()..];

        self.output_bytes += window.unread_bytes();
        if self.output_bytes > MAX_USED_WINDOW_BYTES
            && context.sizeof() > MAX_USED_WINDOW_BYTES + CONTEXT_OVERHEAD_BYTES
        {
            let ceiling_mib = MAX_USED_WINDOW_BYTES / MIB;
            let message = format!("The batch needs a zstd window of more than {ceiling_mib} MiB.");
            return Err(Rejection::invalid(message));
        }
        if !frame_ended && ration.pos() == 0 && window.unread_bytes() == 0 {
            return Err(cut_short());
        }
        Ok(Stream::open_if(!frame_ended || !input.is_empty()))
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        if let Some(mut context) = self.context.take()
            && context.sizeof() <= MAX_SPARE_BYTES
            && context.reset(ResetDirective::SessionOnly).is_ok()
        {
            // Fails only while the thread exits.
            let _ = SPARE.try_with(|spare| spare.set(Some(context)));
        }
    }
}

pub(super) type Encoder = zstd::stream::write::Encoder<'static, Vec<u8>>;

pub(super) fn encoder(level: i32) -> io::Result<Encoder> {
    /// Above this level the tables grow to hundreds of megabytes, which a batch cannot fill.
    const MAX_LEVEL_WITH_SMALL_TABLES: i32 = 6;
    const LOG_OF_USUAL_BATCH_BYTES: u32 = 20;

    let mut encoder = Encoder::new(Vec::new(), level)?;
    if level > MAX_LEVEL_WITH_SMALL_TABLES {
        for parameter in [CParameter::WindowLog, CParameter::HashLog, CParameter::ChainLog] {
            encoder.set_parameter(parameter(LOG_OF_USUAL_BATCH_BYTES))?;
        }
    }
    Ok(encoder)
}

//! How values are laid out as bytes: Kafka's primitive types, and structs made of them.

mod message;
mod reader;
mod values;
mod variants;
mod writer;

use bytes::Bytes;

pub use reader::{DecodeError, Reader};
pub use values::{Inflexible, Records, TaggedStruct};
pub use writer::{Output, Writer};

/// The longest string that Kafka reads or writes, even where the length is a varint.
const KAFKA_STRING_BYTES_MAX: usize = i16::MAX as usize;

/// A value with a wire form. [`message!`](crate::message) implements it for a struct; an enum
/// writes a number for its variant and then that variant's fields:
///
/// ```
/// use protocol::{DecodeError, Offset, Reader, Wire, Writer};
///
/// #[derive(Debug, PartialEq)]
/// enum Start {
///     Earliest,
///     At(Offset),
/// }
///
/// impl Wire for Start {
///     fn write(&self, writer: &mut Writer<'_>) {
///         match self {
///             Self::Earliest => writer.write(&0u8),
///             Self::At(offset) => {
///                 writer.write(&1u8);
///                 writer.write(offset);
///             }
///         }
///     }
///
///     fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
///         match reader.read::<u8>()? {
///             0 => Ok(Self::Earliest),
///             1 => reader.read().map(Self::At),
///             variant => Err(DecodeError::UnknownVariant { of: "Start", variant: variant.into() }),
///         }
///     }
/// }
///
/// let start = Start::At(Offset(7));
/// assert_eq!(protocol::decode(protocol::encode(&start, 0), 0), Ok(start));
/// ```
pub trait Wire: Sized {
    fn write(&self, writer: &mut Writer<'_>);

    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError>;

    /// The form of `Option<Self>`: a marker byte first, unless the type has a length to hold null.
    #[inline]
    fn write_nullable(value: Option<&Self>, writer: &mut Writer<'_>) {
        match value {
            None => writer.write(&-1i8),
            Some(value) => {
                writer.write(&1i8);
                writer.write(value);
            }
        }
    }

    /// Reads what [`write_nullable`](Self::write_nullable) wrote.
    #[inline]
    fn read_nullable(reader: &mut Reader<'_>) -> Result<Option<Self>, DecodeError> {
        if reader.read::<i8>()? < 0 { Ok(None) } else { reader.read().map(Some) }
    }
}

/// Encodes a value in a format of our own: always flexible, with strings of any length.
///
/// A [`Records::Gap`] needs an [`Output`] to note its position in, so use a [`Writer`] for those.
pub fn encode(value: &impl Wire, version: i16) -> Bytes {
    let mut output = Output::default();
    Writer::new(&mut output, version).write(value);
    output.bytes.freeze()
}

/// Decodes what [`encode`] wrote, which must be the whole of `bytes`.
pub fn decode<T: Wire>(bytes: Bytes, version: i16) -> Result<T, DecodeError> {
    let mut reader = Reader::new(&bytes, version);
    let value = reader.read()?;
    reader.finish()?;
    Ok(value)
}

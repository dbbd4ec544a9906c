//! Access control lists: what one says, the table of them all, and what they let a caller do.

mod audit;
mod binding;
mod decisions;
mod filter;
mod hosts;
mod operation;
mod patterns;
mod policy;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use audit::Audit;
pub(crate) use binding::{Acl, Invalid};
pub(crate) use decisions::Decisions;
pub(crate) use filter::Filter;
pub(crate) use operation::{Operation, Operations};
pub(crate) use policy::{Policy, Resource, Subject};
pub(crate) use table::{Acls, Edition};

/// Declares enums whose variants have Kafka's numbers, less those for "unknown" and "any".
macro_rules! coded {
    ($($(#[$doc:meta])* enum $name:ident as $words:literal {
        $($variant:ident = $code:literal,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum $name {
            $($variant = $code,)*
        }

        impl TryFrom<i8> for $name {
            type Error = $crate::acl::Invalid;

            fn try_from(code: i8) -> Result<Self, Self::Error> {
                match code {
                    $($code => Ok(Self::$variant),)*
                    _ => Err($crate::acl::Invalid::Code($words, code)),
                }
            }
        }

        impl protocol::Wire for $name {
            fn write(&self, writer: &mut protocol::Writer<'_>) {
                writer.write(&(*self as i8));
            }

            fn read(reader: &mut protocol::Reader<'_>) -> Result<Self, protocol::DecodeError> {
                let code: i8 = reader.read()?;
                let variant = code.into();
                code.try_into().or(Err(protocol::DecodeError::UnknownVariant { of: $words, variant }))
            }
        }
    )*};
}
use coded;

//! The macro that gives an enum a wire form.

/// Declares an enum that is `Clone`, `Debug`, `PartialEq` and [`Wire`](crate::Wire). Each variant
/// is written as its number and then its one field, if it has one.
///
/// ```
/// protocol::variants! {
///     pub enum Start {
///         Earliest = 0,
///         At(protocol::Offset) = 1,
///     }
/// }
///
/// let start = Start::At(protocol::Offset(7));
/// assert_eq!(protocol::decode(protocol::encode(&start, 0), 0), Ok(start));
/// ```
#[macro_export]
macro_rules! variants {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis enum $name:ident {$(
            $(#[$variant_attribute:meta])*
            $variant:ident $(($type:ty))? = $number:literal
        ),* $(,)?}
    )*) => {$(
        #[derive(Clone, Debug, PartialEq)]
        $(#[$attribute])*
        $visibility enum $name {
            $($(#[$variant_attribute])* $variant $(($type))?,)*
        }

        impl $crate::Wire for $name {
            fn write(&self, writer: &mut $crate::Writer<'_>) {
                match self {$(
                    Self::$variant $(($crate::__binding!(field, $type)))? => {
                        writer.write::<u8>(&$number);
                        $(writer.write::<$type>(field);)?
                    }
                )*}
            }

            fn read(
                reader: &mut $crate::Reader<'_>,
            ) -> ::core::result::Result<Self, $crate::DecodeError> {
                match reader.read::<u8>()? {
                    $($number => Ok(Self::$variant $((reader.read::<$type>()?))?),)*
                    variant => Err($crate::DecodeError::UnknownVariant {
                        of: stringify!($name),
                        variant: variant.into(),
                    }),
                }
            }
        }
    )*};
}

/// A pattern that binds `$name`, written only where a variant has a `$type`.
#[doc(hidden)]
#[macro_export]
macro_rules! __binding {
    ($name:ident, $type:ty) => {
        $name
    };
}

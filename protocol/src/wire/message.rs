//! The macro that turns a list of fields into a struct and its codec.

/// Declares structs that are `Clone`, `Debug`, `PartialEq`, `Default` and [`Wire`](crate::Wire).
///
/// A field's type must be all of those too. These may follow the type, in this order:
///
/// | Annotation | Meaning | Without it |
/// |---|---|---|
/// | `[versions 2..=4]` | Other versions skip the field, and decode it as its default. | All versions. |
/// | `[nullable 3..]` | Other versions refuse null, and write `None` as empty. | An `Option` may always be null. |
/// | `[tag 0]` | Written last, unless at its default. Older readers skip it. Declare tags in rising order. | Written in place. |
/// | `= value` | The default. | The type's default. |
///
/// ```
/// use protocol::{LeaderEpoch, Offset, Str};
///
/// protocol::message! {
///     /// How far a partition is known to be on disk.
///     pub struct Checkpoint {
///         pub offset: Offset,
///         pub epoch: LeaderEpoch [versions 1..] = LeaderEpoch::NONE,
///         pub note: Option<Str> [tag 0],
///     }
/// }
///
/// let checkpoint = Checkpoint { offset: Offset(9), epoch: LeaderEpoch(2), note: None };
/// let old: Checkpoint = protocol::decode(protocol::encode(&checkpoint, 0), 0).unwrap();
/// assert_eq!(old, Checkpoint { offset: Offset(9), ..Default::default() });
/// ```
#[macro_export]
macro_rules! message {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {$(
            $(#[$field_attribute:meta])*
            $field_visibility:vis $field:ident: $type:ty
                $([versions $versions:pat])?
                $([nullable $nullable:pat])?
                $([tag $tag:literal])?
                $(= $default:expr)?
        ),* $(,)?}
    )*) => {$(
        #[derive(Clone, Debug, PartialEq)]
        $(#[$attribute])*
        $visibility struct $name {
            $($(#[$field_attribute])* $field_visibility $field: $type,)*
        }

        impl ::core::default::Default for $name {
            #[inline]
            fn default() -> Self {
                Self { $($field: $crate::__field!(default $type $(= $default)?),)* }
            }
        }

        impl $crate::Wire for $name {
            #[inline]
            fn write(&self, writer: &mut $crate::Writer<'_>) {
                $(if $crate::__field!(in_place [$($tag)?])
                    $(&& matches!(writer.version(), $versions))?
                {
                    $crate::__field!(write writer, self.$field, [$($nullable)?]);
                })*
                let count = 0 $(+ $crate::__field!(if_tagged [$($tag)?] {
                    u32::from(
                        $(matches!(writer.version(), $versions) &&)?
                        self.$field != $crate::__field!(default $type $(= $default)?)
                    )
                } else { 0 }))*;
                writer.tagged_fields(count, |_writer| {$(
                    $crate::__field!(if_tagged [$($tag)?] {
                        if $(matches!(_writer.version(), $versions) &&)?
                            self.$field != $crate::__field!(default $type $(= $default)?)
                        {
                            _writer.tagged_field($($tag)?, |writer| {
                                $crate::__field!(write writer, self.$field, [$($nullable)?])
                            });
                        }
                    } else {});
                )*});
            }

            #[inline]
            fn read(
                reader: &mut $crate::Reader<'_>,
            ) -> ::core::result::Result<Self, $crate::DecodeError> {
                let mut _message = Self {$(
                    $field: if $crate::__field!(in_place [$($tag)?])
                        $(&& matches!(reader.version(), $versions))?
                    {
                        $crate::__field!(read reader, [$($nullable)?])
                    } else {
                        $crate::__field!(default $type $(= $default)?)
                    },
                )*};
                reader.tagged_fields(|_tag, _reader| {
                    $($crate::__field!(if_tagged [$($tag)?] {
                        if _tag == $($tag)? $(&& matches!(_reader.version(), $versions))? {
                            _message.$field = $crate::__field!(read _reader, [$($nullable)?]);
                        }
                    } else {});)*
                    Ok(())
                })?;
                Ok(_message)
            }
        }

        $crate::__arbitrary!($name { $($field: $type [$($versions)?] [$($nullable)?])* });
    )*};
}

/// The parts of [`message!`] that depend on whether a field has some annotation.
#[doc(hidden)]
#[macro_export]
macro_rules! __field {
    (default $type:ty) => {
        <$type as ::core::default::Default>::default()
    };
    (default $type:ty = $default:expr) => {
        $default
    };

    (in_place []) => {
        true
    };
    (in_place [$tag:literal]) => {
        false
    };

    (if_tagged [] $tagged:tt else $in_place:tt) => {
        $in_place
    };
    (if_tagged [$tag:literal] $tagged:tt else $in_place:tt) => {
        $tagged
    };

    (write $writer:ident, $value:expr, []) => {
        $writer.write(&$value)
    };
    (write $writer:ident, $value:expr, [$nullable:pat]) => {
        if matches!($writer.version(), $nullable) {
            $writer.write(&$value)
        } else {
            $writer.write($value.as_ref().unwrap_or(&::core::default::Default::default()))
        }
    };

    (read $reader:ident, []) => {
        $reader.read()?
    };
    (read $reader:ident, [$nullable:pat]) => {
        if matches!($reader.version(), $nullable) { $reader.read()? } else { Some($reader.read()?) }
    };
}

/// For tests, `arbitrary` defines this to make up messages.
#[cfg(not(any(test, feature = "arbitrary")))]
#[doc(hidden)]
#[macro_export]
macro_rules! __arbitrary {
    ($($declaration:tt)*) => {};
}

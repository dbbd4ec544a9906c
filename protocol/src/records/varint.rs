//! The zigzag integers of variable length that records are made of.

/// The most bytes that a 32-bit and a 64-bit value may take.
pub(super) const INT_BYTES: usize = 5;
pub(super) const LONG_BYTES: usize = 10;

/// Takes a 32-bit value off the front of `bytes`; `None` if it is cut short or too long.
#[inline(always)]
pub(super) fn take_int(bytes: &mut &[u8]) -> Option<i32> {
    let zigzag = take_unsigned::<INT_BYTES>(bytes)? as u32;
    Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
}

#[inline(always)]
pub(super) fn take_long(bytes: &mut &[u8]) -> Option<i64> {
    let zigzag = take_unsigned::<LONG_BYTES>(bytes)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[inline(always)]
fn take_unsigned<const MAX_BYTES: usize>(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for index in 0..MAX_BYTES {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << (7 * index);
        if is_last(byte) {
            return Some(value);
        }
    }
    None
}

#[inline(always)]
pub(super) fn is_last(byte: u8) -> bool {
    byte & 0x80 == 0
}

pub(super) fn put(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

//! Which partition a keyed record goes to: the one that Kafka's Java producer would choose.

pub(super) fn partition_of(key: &[u8], partitions: usize) -> usize {
    (murmur2(key) & 0x7fff_ffff) as usize % partitions
}

/// The 32-bit MurmurHash2, with Kafka's seed.
fn murmur2(bytes: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const FACTOR: u32 = 0x5bd1_e995;
    let fold = |number: u32, shift: u32| number ^ number >> shift;

    let (words, tail) = bytes.as_chunks();
    let mut hash = words.iter().fold(SEED ^ bytes.len() as u32, |hash, &word| {
        let mixed = fold(u32::from_le_bytes(word).wrapping_mul(FACTOR), 24).wrapping_mul(FACTOR);
        hash.wrapping_mul(FACTOR) ^ mixed
    });
    if !tail.is_empty() {
        let rest = tail.iter().rfold(0, |rest, &byte| rest << 8 | u32::from(byte));
        hash = (hash ^ rest).wrapping_mul(FACTOR);
    }
    fold(fold(hash, 13).wrapping_mul(FACTOR), 15)
}

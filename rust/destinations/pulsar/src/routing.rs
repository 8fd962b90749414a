//! Maps a record's key to a partition and to an ordering key.

use schemars::JsonSchema;
use serde::Deserialize;

/// The two hash functions of Pulsar's Java client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum HashingScheme {
    #[serde(rename = "JavaStringHash")]
    JavaString,
    #[serde(rename = "Murmur3_32Hash")]
    Murmur3,
}

impl HashingScheme {
    pub(crate) fn select_partition(self, key: &[u8], partition_count: u32) -> u32 {
        if partition_count == 1 {
            return 0;
        }
        let add_unit = |hash: u32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
        let hash = match self {
            Self::JavaString if key.is_ascii() => key.iter().map(|&byte| byte.into()).fold(0, add_unit),
            Self::JavaString => String::from_utf8_lossy(key).encode_utf16().fold(0, add_unit),
            Self::Murmur3 => murmur3::murmur3_32_of_slice(key, 0),
        };
        (hash & 0x7fff_ffff) % partition_count
    }
}

/// A topic's ordering keys are divided among its partitions, so that more partitions do not make frames
/// smaller. The hash must never change: that would move keys between the consumers of a Key_Shared subscription.
pub(crate) fn select_ordering_key(key: &[u8], key_count: u32, partition: u32, partition_count: u32) -> u32 {
    let keys_per_partition = key_count.div_ceil(partition_count);
    if keys_per_partition == 1 {
        return partition;
    }
    partition * keys_per_partition + crc_fast::crc32_iscsi(key) % keys_per_partition
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn java_string_hash_uses_utf16_units() {
        let select = |key: &str| HashingScheme::JavaString.select_partition(key.as_bytes(), u32::MAX);
        assert_eq!(select("ab"), 97 * 31 + 98);
        assert_eq!(select("😀"), 0xd83d * 31 + 0xde00);
    }

    #[test]
    fn ordering_keys_are_stable() {
        // The CRC-32C of this key is 0xe3069283.
        assert_eq!(select_ordering_key(b"123456789", 64, 0, 1), 3);
        assert_eq!(select_ordering_key(b"123456789", 64, 2, 4), 2 * 16 + 3);
        assert_eq!(select_ordering_key(b"123456789", 2, 5, 8), 5);
    }
}

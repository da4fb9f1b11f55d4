//! Checks runs against a plain map. The hashes are chosen here, so that many keys share one.

use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;

const KEYS: u16 = 300;

/// Every three keys have the same hash, and the hashes are spread over their whole range in the order of the keys.
fn hash_of(key: u16) -> u32 {
    u32::from(key / 3) * (u32::MAX / u32::from(KEYS / 3 - 1))
}

fn assert_holds(runs: &mut Runs, model: &BTreeMap<u16, Vec<u8>>, scan_from: u16) {
    let encoded: Vec<[u8; 2]> = (0..KEYS).map(u16::to_be_bytes).collect();
    let keys = Keys::from_bytes(encoded.iter().map(|key| key.as_slice()));
    let wanted = (0..KEYS).map(|key| HashedRow { hash: hash_of(key), row: key.into() }).collect();
    let mut found = BTreeMap::new();
    runs.look_up(&keys, wanted, |row, entry| assert!(found.insert(row as u16, entry.to_vec()).is_none())).unwrap();
    assert_eq!(&found, model);

    let mut scanned = Vec::new();
    let visit = |record: Record| {
        scanned.push((u16::from_be_bytes(record.key.try_into().unwrap()), record.entry.to_vec()));
        true
    };
    runs.scan(hash_of(scan_from), visit).unwrap();
    let expected: Vec<_> = model.range(scan_from / 3 * 3..).map(|(key, entry)| (*key, entry.clone())).collect();
    assert_eq!(scanned, expected);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, ..crate::testing::seeded() })]

    // Each write maps some keys to the lengths of their entries. A length of zero removes the key.
    #[test]
    fn runs_hold_the_latest_entry_of_each_key(
        writes in prop::collection::vec(
            prop::collection::btree_map(0..KEYS, prop_oneof![Just(0usize), 1..20usize, 1..3000usize], 1..120),
            1..16,
        ),
        has_room_for_filters: bool,
        scan_from in 0..KEYS,
    ) {
        let spill = Arc::new(SpillStore::new(None, if has_room_for_filters { 16 << 20 } else { 0 }));
        let shard = ShardId { table: 0, shard: 0 };
        let mut runs = Runs::new(shard, spill.clone(), &[]);
        let mut model = BTreeMap::new();
        for (number, write) in writes.into_iter().enumerate() {
            let mut records = PageBuilder::default();
            for (key, length) in write {
                let entry = vec![number as u8; length];
                records.push(hash_of(key), &key.to_be_bytes(), |out| out.extend_from_slice(&entry));
                if length == 0 { model.remove(&key) } else { model.insert(key, entry) };
            }
            let mut writer = SpillWriter::new(&spill);
            runs.add(records, model.len() as u64, &mut writer).unwrap();
            writer.finish().unwrap();
            assert_holds(&mut runs, &model, scan_from);
        }

        // A restart knows only the summaries, and reads the filters from the disk.
        assert_holds(&mut Runs::new(shard, spill, &runs.summaries()), &model, scan_from);
    }
}

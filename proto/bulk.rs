//! A record's bulk: the fields that are large, and the same in every derivation of one job.

use std::mem;

use crate::v1::Record;

/// Moves a record's bulk into an empty record, or back from there.
pub fn swap(record: &mut Record, bulk: &mut Record) {
    mem::swap(&mut record.source_manifest, &mut bulk.source_manifest);
    mem::swap(&mut record.work, &mut bulk.work);
    let (derivation, bulk) = (record.derivation.get_or_insert_default(), bulk.derivation.get_or_insert_default());
    if let Some(preflight) = &mut derivation.preflight {
        let bulk = bulk.preflight.get_or_insert_default();
        mem::swap(&mut preflight.manifest, &mut bulk.manifest);
        mem::swap(&mut preflight.changes, &mut bulk.changes);
    }
    if let Some(verdict) = &mut derivation.verdict {
        mem::swap(&mut verdict.hosts, &mut bulk.verdict.get_or_insert_default().hosts);
    }
}

/// What the library keeps an encoded bulk under.
pub fn key(encoded: &[u8]) -> Vec<u8> {
    blake3::hash(encoded).as_bytes().into()
}

//! Committing a group of publishes.

use longhold_protocol::{Cursor, Tenant};
use rusqlite::{Connection, OptionalExtension, Result, TransactionBehavior, params};

use super::{Writer, index};
use crate::store::record::Fields;
use crate::store::{Append, Commit, IdempotencyKey, Outcome, Record, Retention, StoreError};

impl Writer {
    pub(super) fn append(&mut self, group: &[Append], now_ms: u64) -> Result<Commit, StoreError> {
        self.disk.ensure_room(&self.connection, group.iter().map(Append::bytes).sum())?;
        // Dropping this on an error rolls back whatever SQLite has not.
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let commit = insert_group(&transaction, group, self.tag, now_ms)?;
        transaction.commit()?;
        self.files.check()?;
        Ok(commit)
    }
}

fn insert_group(
    connection: &Connection,
    group: &[Append],
    tag: u64,
    now_ms: u64,
) -> Result<Commit> {
    let old_head =
        connection.prepare_cached("SELECT head FROM log")?.query_row([], |row| row.get(0))?;
    let mut commit = Commit { head: old_head, ..Commit::default() };
    let mut added_bytes = 0;
    let mut insert = connection.prepare_cached("INSERT INTO events VALUES (?1,?2,?3,?4,?5,?6)")?;
    for append in group {
        let Append { tenant, events, key } = append;
        let first = Cursor::from_parts(commit.head + 1, tag);
        if let Some(key) = key
            && let Some(earlier) = claim_key(connection, tenant, key, first, now_ms)?
        {
            commit.outcomes.push(earlier);
            continue;
        }
        for event in events {
            commit.head += 1;
            let (channel, data) = (event.channel.as_str(), event.data.get());
            insert.execute((commit.head, tenant.as_str(), channel, now_ms, &event.kind, data))?;
            let id = Cursor::from_parts(commit.head, tag);
            commit.records.push(Record::encode(id, tenant.clone(), &Fields::of(event, now_ms)));
        }
        added_bytes += append.bytes();
        commit.outcomes.push(Outcome::Stored(first));
    }
    if commit.head > old_head {
        begin_epoch_once(connection, old_head + 1, tag)?;
        for segment in index::open_segment(old_head)..index::open_segment(commit.head) {
            index::build(connection, segment)?;
        }
        let mut update =
            connection.prepare_cached("UPDATE log SET head = ?1, bytes = bytes + ?2")?;
        update.execute([commit.head, added_bytes])?;
    }
    Ok(commit)
}

/// The epoch is written with its first event, so that a start writes nothing and works on a
/// full disk.
fn begin_epoch_once(connection: &Connection, first: u64, tag: u64) -> Result<()> {
    let mut insert = connection.prepare_cached(
        "INSERT INTO epochs SELECT ?1, ?2
         WHERE ?2 != (SELECT tag FROM epochs ORDER BY first DESC LIMIT 1)",
    )?;
    insert.execute(params![first, tag.cast_signed()]).map(drop)
}

/// Records the key as belonging to `first`, or returns the outcome of the publish that has it.
fn claim_key(
    connection: &Connection,
    tenant: &Tenant,
    key: &IdempotencyKey,
    first: Cursor,
    now_ms: u64,
) -> Result<Option<Outcome>> {
    let mut select = connection.prepare_cached(
        "SELECT fingerprint = ?4, first, tag FROM idempotency
         WHERE tenant = ?1 AND key = ?2 AND time_ms >= ?3",
    )?;
    let wanted = (tenant.as_str(), &key.text, Retention::key_cutoff_ms(now_ms), key.fingerprint);
    match select.query_row(wanted, |row| <(bool, u64, i64)>::try_from(row)).optional()? {
        Some((true, position, tag)) => {
            Ok(Some(Outcome::Stored(Cursor::from_parts(position, tag.cast_unsigned()))))
        }
        Some((false, ..)) => Ok(Some(Outcome::KeyConflict)),
        None => {
            let (position, tag) = (first.position(), first.epoch().cast_signed());
            connection
                .prepare_cached("INSERT OR REPLACE INTO idempotency VALUES (?1,?2,?3,?4,?5,?6)")?
                .execute((tenant.as_str(), &key.text, key.fingerprint, position, tag, now_ms))?;
            Ok(None)
        }
    }
}

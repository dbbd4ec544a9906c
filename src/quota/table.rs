//! The quotas that have been set, and which of them applies to a client.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Instant;

use protocol::Str;

use super::entity::Name;
use super::{Account, Entity, Ledger, Limit, QuotaKind, QuotaRecord};
use crate::config::QuotaSettings;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct QuotaTable(BTreeMap<Entity, BTreeMap<QuotaKind, f64>>);

impl QuotaTable {
    pub fn apply(&mut self, QuotaRecord { entity, kind, value }: &QuotaRecord) {
        let values = self.0.entry(entity.clone()).or_default();
        match value {
            Some(value) => values.insert(*kind, *value),
            None => values.remove(kind),
        };
        if values.is_empty() {
            self.0.remove(entity);
        }
    }

    pub fn records(&self) -> impl Iterator<Item = QuotaRecord> {
        self.entities().flat_map(|(entity, values)| {
            let record =
                |(&kind, &value)| QuotaRecord { entity: entity.clone(), kind, value: Some(value) };
            values.iter().map(record)
        })
    }

    pub fn entities(&self) -> impl Iterator<Item = (&Entity, &BTreeMap<QuotaKind, f64>)> {
        self.0.iter()
    }

    pub fn get(&self, entity: &Entity, kind: QuotaKind) -> Option<f64> {
        self.0.get(entity)?.get(&kind).copied()
    }

    /// Whether any quota is for a user or a client id.
    pub fn limits_requests(&self) -> bool {
        self.0.keys().any(|entity| entity.ip == Name::Absent)
    }

    pub fn connections_per_second(&self, address: IpAddr) -> Option<f64> {
        let of = |ip| self.get(&Entity { ip, ..Entity::default() }, QuotaKind::Connections);
        of(Name::of_address(address)).or_else(|| of(Name::Default))
    }

    /// The account that this client pays from, if it has a limit. Clients share one if they agree
    /// in all that its entity mentions.
    pub fn account(
        &self,
        kind: QuotaKind,
        (user, client_id): (&str, &str),
        (settings, ledger): (&QuotaSettings, &Ledger),
        now: Instant,
    ) -> Option<Account> {
        let (entity, per_second) = self.most_specific(kind, user, client_id).or_else(|| {
            let each_client = Entity { client_id: Name::Default, ..Entity::default() };
            Some((each_client, old_default(kind, settings)?))
        })?;
        let user = (entity.user != Name::Absent).then_some(user);
        let client_id = (entity.client_id != Name::Absent).then_some(client_id);
        let burst = match kind {
            QuotaKind::Mutations => settings.mutation_burst,
            _ => settings.burst,
        };
        let bucket = ledger.open((kind, user, client_id), now);
        Some(Account { bucket, limit: Limit { per_second, burst } })
    }

    fn most_specific(&self, kind: QuotaKind, user: &str, client_id: &str) -> Option<(Entity, f64)> {
        let names = |name: &str| [Name::Exactly(Str::new(name)), Name::Default, Name::Absent];
        let client_ids = names(client_id);
        names(user).iter().find_map(|user| {
            client_ids.iter().find_map(|client_id| {
                let entity =
                    Entity { user: user.clone(), client_id: client_id.clone(), ip: Name::Absent };
                self.get(&entity, kind).map(|value| (entity, value))
            })
        })
    }
}

fn old_default(kind: QuotaKind, settings: &QuotaSettings) -> Option<f64> {
    match kind {
        QuotaKind::ProduceBytes => settings.produce_default,
        QuotaKind::FetchBytes => settings.fetch_default,
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::config::Settings;

    type Parts = &'static [(&'static str, Option<&'static str>)];

    /// Strongest first, with whether another user, and another client id, would share the account.
    const LEVELS: [(Parts, [bool; 2]); 8] = [
        (&[("user", Some("ann")), ("client-id", Some("app"))], [false, false]),
        (&[("user", Some("ann")), ("client-id", None)], [false, false]),
        (&[("user", Some("ann"))], [false, true]),
        (&[("user", None), ("client-id", Some("app"))], [false, false]),
        (&[("user", None), ("client-id", None)], [false, false]),
        (&[("user", None)], [false, true]),
        (&[("client-id", Some("app"))], [true, false]),
        (&[("client-id", None)], [true, false]),
    ];

    fn set(table: &mut QuotaTable, parts: Parts, key: &str, value: Option<f64>) {
        table.apply(&QuotaRecord::parse(parts.iter().copied(), key, value).unwrap());
    }

    #[test]
    fn the_most_specific_quota_applies_and_says_who_shares_it() {
        let settings = Settings::for_tests(&[("quota.producer.default", "99")]).quotas;
        let (mut table, ledger, now) = (QuotaTable::default(), Ledger::default(), Instant::now());
        let open = |table: &QuotaTable, kind, client| {
            table.account(kind, client, (&settings, &ledger), now)
        };
        for (level, (parts, _)) in (1..).zip(LEVELS) {
            set(&mut table, parts, "producer_byte_rate", Some(level.into()));
        }
        assert!(open(&table, QuotaKind::FetchBytes, ("ann", "app")).is_none());
        for (level, (parts, shares)) in (1..).zip(LEVELS) {
            let produce = |client| open(&table, QuotaKind::ProduceBytes, client).unwrap();
            let own = produce(("ann", "app"));
            let others = [("bob", "app"), ("ann", "other")].map(produce);
            assert_eq!(own.limit.per_second, f64::from(level));
            assert_eq!(others.map(|it| Arc::ptr_eq(&it.bucket, &own.bucket)), shares, "{level}");
            set(&mut table, parts, "producer_byte_rate", None);
        }
        assert_eq!(table, QuotaTable::default());
        let last = open(&table, QuotaKind::ProduceBytes, ("ann", "")).unwrap();
        assert_eq!((last.limit.per_second, last.limit.burst.as_secs()), (99.0, 10));
    }

    #[test]
    fn an_address_is_found_however_it_is_spelt() {
        let (mut table, key) = (QuotaTable::default(), "connection_creation_rate");
        set(&mut table, &[("ip", Some("0:0:0:0:0:0:0:1"))], key, Some(1.0));
        set(&mut table, &[("ip", Some("192.0.2.1"))], key, Some(2.0));
        set(&mut table, &[("ip", None)], key, Some(3.0));
        let rate = |address: &str| table.connections_per_second(address.parse().unwrap()).unwrap();
        assert_eq!(["::1", "::ffff:192.0.2.1", "192.0.2.2"].map(rate), [1.0, 2.0, 3.0]);
        assert!(!table.limits_requests());
    }

    #[test]
    fn its_records_rebuild_it() {
        let (mut table, mut rebuilt) = (QuotaTable::default(), QuotaTable::default());
        LEVELS
            .iter()
            .for_each(|(parts, _)| set(&mut table, parts, "request_percentage", Some(0.5)));
        for record in table.records() {
            rebuilt.apply(&protocol::decode(protocol::encode(&record, 0), 0).unwrap());
        }
        assert_eq!((rebuilt.entities().count(), rebuilt), (8, table));
    }
}

//! Whom a quota is for and what it limits, read from Kafka's words and written back in them.

use std::net::IpAddr;

use protocol::Str;

use crate::config::quoted;

const TYPES: [&str; 3] = ["user", "client-id", "ip"];

protocol::message! {
    /// Sets one quota.
    pub(crate) struct QuotaRecord {
        pub entity: Entity,
        pub kind: QuotaKind,
        /// `None` removes it.
        pub value: Option<f64>,
    }

    /// A user, a client id or both; or else an address.
    #[derive(Eq, PartialOrd, Ord)]
    pub(crate) struct Entity {
        pub user: Name,
        pub client_id: Name,
        pub ip: Name,
    }
}

protocol::variants! {
    #[derive(Default, Eq, PartialOrd, Ord)]
    pub(crate) enum Name {
        #[default]
        Absent = 0,
        /// Each that has no quota of its own.
        Default = 1,
        Exactly(Str) = 2,
    }

    #[derive(Copy, Default, Eq, PartialOrd, Ord, Hash)]
    pub(crate) enum QuotaKind {
        #[default]
        ProduceBytes = 0,
        FetchBytes = 1,
        /// In percent of one core.
        RequestTime = 2,
        /// Partitions that are created or deleted.
        Mutations = 3,
        Connections = 4,
    }
}

impl QuotaRecord {
    /// `entity` is as for [`Entity::parse`].
    pub fn parse<'a>(
        entity: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
        key: &str,
        value: Option<f64>,
    ) -> Result<Self, String> {
        let entity = Entity::parse(entity)?;
        let has_key = |kind: &QuotaKind| kind.key() == key;
        let kind = entity.kinds().iter().copied().find(has_key).ok_or_else(|| {
            let keys = Vec::from_iter(entity.kinds().iter().map(|kind| kind.key()));
            format!("{} is no quota of this entity, which takes {}.", quoted(key), keys.join(", "))
        })?;
        value.map_or(Ok(()), |value| kind.check(value))?;
        Ok(Self { entity, kind, value })
    }
}

impl Entity {
    /// From pairs of a type and a name, which is `None` for the default. Of a type that is given
    /// twice, the last name counts.
    pub fn parse<'a>(
        parts: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Result<Self, String> {
        let mut names = <[Name; 3]>::default();
        for (of, name) in parts {
            names[place_of(of)?] = match name {
                Some("") => return Err(format!("The name of the {of} is empty.")),
                Some(name) if of == "ip" && name.parse::<IpAddr>().is_err() => {
                    return Err(format!("{} is not an IP address.", quoted(name)));
                }
                name => Name::new(of, name),
            };
        }
        match names.each_ref().map(|name| *name != Name::Absent) {
            [false, false, false] => return Err("Name a user, a client-id or an ip.".into()),
            given => check_combination(given)?,
        }
        let [user, client_id, ip] = names;
        Ok(Self { user, client_id, ip })
    }

    /// What [`Self::parse`] reads.
    pub fn parts(&self) -> impl Iterator<Item = (&'static str, Option<&Str>)> {
        TYPES.into_iter().zip(self.names()).filter_map(|(of, name)| match name {
            Name::Absent => None,
            Name::Default => Some((of, None)),
            Name::Exactly(name) => Some((of, Some(name))),
        })
    }

    fn names(&self) -> [&Name; 3] {
        [&self.user, &self.client_id, &self.ip]
    }

    fn kinds(&self) -> &'static [QuotaKind] {
        use QuotaKind::*;
        match self.ip {
            Name::Absent => &[ProduceBytes, FetchBytes, RequestTime, Mutations],
            _ => &[Connections],
        }
    }
}

impl Name {
    fn new(of: &str, name: Option<&str>) -> Self {
        let Some(name) = name else { return Self::Default };
        let address = name.parse().ok().filter(|_| of == "ip");
        address.map_or_else(|| Self::Exactly(name.into()), Self::of_address)
    }

    /// One address can be spelt in many ways.
    pub(super) fn of_address(address: IpAddr) -> Self {
        Self::Exactly(address.to_canonical().to_string().into())
    }
}

impl QuotaKind {
    pub fn key(self) -> &'static str {
        match self {
            Self::ProduceBytes => "producer_byte_rate",
            Self::FetchBytes => "consumer_byte_rate",
            Self::RequestTime => "request_percentage",
            Self::Mutations => "controller_mutation_rate",
            Self::Connections => "connection_creation_rate",
        }
    }

    fn check(self, value: f64) -> Result<(), String> {
        let (max, is_whole) = match self {
            Self::ProduceBytes | Self::FetchBytes => (i64::MAX as f64, true),
            Self::RequestTime | Self::Mutations => (f64::MAX, false),
            Self::Connections => (i32::MAX.into(), true),
        };
        let problem = match value {
            _ if value.is_nan() || value <= 0.0 => "must be above 0",
            _ if value > max => "is too large",
            _ if is_whole && value.fract() > 1e-6 => "must be a whole number",
            _ => return Ok(()),
        };
        Err(format!("{} {problem}.", self.key()))
    }
}

/// Chooses entities, by what it wants of each type.
#[derive(Default)]
pub(crate) struct Filter([Wanted; 3]);

#[derive(Default, PartialEq)]
enum Wanted {
    #[default]
    Unmentioned,
    Present,
    Named(Name),
}

impl Filter {
    pub fn knows(of: &str) -> bool {
        TYPES.contains(&of)
    }

    /// Wants this name, which is `None` for the default.
    pub fn want_named(&mut self, of: &str, name: Option<&str>) -> Result<(), String> {
        self.want(of, Wanted::Named(Name::new(of, name)))
    }

    /// Wants any name, or the default.
    pub fn want_any(&mut self, of: &str) -> Result<(), String> {
        self.want(of, Wanted::Present)
    }

    /// A strict filter passes no entity that has a type which it does not mention.
    pub fn passes(&self, entity: &Entity, is_strict: bool) -> bool {
        self.0.iter().zip(entity.names()).all(|(wanted, name)| match wanted {
            Wanted::Unmentioned => !is_strict || *name == Name::Absent,
            Wanted::Present => *name != Name::Absent,
            Wanted::Named(wanted) => name == wanted,
        })
    }

    fn want(&mut self, of: &str, wanted: Wanted) -> Result<(), String> {
        if std::mem::replace(&mut self.0[place_of(of)?], wanted) != Wanted::Unmentioned {
            return Err(format!("The filter names {of} twice."));
        }
        check_combination(self.0.each_ref().map(|wanted| *wanted != Wanted::Unmentioned))
    }
}

fn place_of(of: &str) -> Result<usize, String> {
    let place = TYPES.iter().position(|known| *known == of);
    place.ok_or_else(|| format!("{} is not one of {}.", quoted(of), TYPES.join(", ")))
}

fn check_combination([user, client_id, ip]: [bool; 3]) -> Result<(), String> {
    match ip && (user || client_id) {
        true => Err("An ip goes with neither a user nor a client-id.".into()),
        false => Ok(()),
    }
}

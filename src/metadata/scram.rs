//! SCRAM users' credentials.

use std::collections::BTreeMap;
use std::sync::Arc;

use protocol::{DecodeError, Reader, Str, Wire, Writer};
pub(crate) use security::sasl::ScramCredential;
use security::sasl::ScramUser;

use super::Record;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ScramRecord {
    pub user: Str,
    /// By Kafka's number.
    pub mechanism: i8,
    /// `None` removes it.
    pub credential: Option<ScramCredential>,
}

/// A user's credentials, by mechanism. There is at least one.
pub(crate) type ScramCredentials = BTreeMap<i8, ScramCredential>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ScramUsers(Arc<BTreeMap<Str, Arc<ScramCredentials>>>);

impl ScramUsers {
    pub fn get(&self, user: &str) -> Option<&ScramCredentials> {
        self.0.get(user).map(Arc::as_ref)
    }

    pub fn credential(&self, user: &str, mechanism: i8) -> Option<&ScramCredential> {
        self.get(user)?.get(&mechanism)
    }

    /// In order of name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Str, &ScramCredentials)> {
        self.0.iter().map(|(user, credentials)| (user, credentials.as_ref()))
    }

    pub(super) fn apply(&mut self, ScramRecord { user, mechanism, credential }: &ScramRecord) {
        let users = Arc::make_mut(&mut self.0);
        let credentials = Arc::make_mut(users.entry(user.clone()).or_default());
        match credential {
            Some(credential) => credentials.insert(*mechanism, credential.clone()),
            None => credentials.remove(mechanism),
        };
        if credentials.is_empty() {
            users.remove(user);
        }
    }

    pub(super) fn records(&self) -> impl Iterator<Item = Record> {
        self.iter().flat_map(|(user, credentials)| {
            credentials.iter().map(|(&mechanism, credential)| {
                let credential = Some(credential.clone());
                Record::Scram(ScramRecord { user: user.clone(), mechanism, credential })
            })
        })
    }
}

impl From<&ScramUser> for Record {
    fn from(ScramUser { name, scram, credential }: &ScramUser) -> Self {
        let (mechanism, credential) = (*scram as i8, Some(credential.clone()));
        Self::Scram(ScramRecord { user: name.as_str().into(), mechanism, credential })
    }
}

impl Wire for ScramRecord {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.write(&self.user);
        writer.write(&self.mechanism);
        writer.write(&self.credential.is_some());
        if let Some(ScramCredential { iterations, salt, stored_key, server_key }) = &self.credential
        {
            writer.write(iterations);
            [salt, stored_key, server_key].into_iter().for_each(|bytes| writer.write(bytes));
        }
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let (user, mechanism) = reader.read()?;
        let mut record = Self { user, mechanism, credential: None };
        if reader.read::<bool>()? {
            let ((iterations, salt), (stored_key, server_key)) = reader.read()?;
            record.credential = Some(ScramCredential { iterations, salt, stored_key, server_key });
        }
        Ok(record)
    }
}

//! The SCRAM users that a listener knows.

use security::sasl::{Directory, Scram, ScramCredential};

use crate::config::Gate;
use crate::metadata::Image;

pub(super) struct Users<'a> {
    pub gate: &'a Gate,
    pub image: &'a Image,
}

impl Directory for Users<'_> {
    fn credential(&self, user: &str, scram: Scram) -> Option<&ScramCredential> {
        let first_users =
            self.gate.first_users.iter().filter(|_| self.image.cluster_id().is_none());
        let mut configured = self.gate.own_user.iter().chain(first_users);
        let configured = configured.find(|it| it.name == user && it.scram == scram);
        configured
            .map(|it| &it.credential)
            .or(self.image.scram_users().credential(user, scram as i8))
    }

    /// This listener shows the cluster's id to nobody who has not logged in.
    fn model(&self, scram: Scram) -> (Option<&ScramCredential>, &[u8]) {
        const CANDIDATES_MAX: usize = 16;
        let mut candidates = self.image.scram_users().iter().take(CANDIDATES_MAX);
        let model = candidates.find_map(|(_, credentials)| credentials.get(&(scram as i8)));
        (model, self.image.cluster_id().map_or(&[][..], |id| id.as_bytes()))
    }
}

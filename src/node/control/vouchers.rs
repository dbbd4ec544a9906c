//! The file in each log directory that says whether the last process left its logs whole.

use std::io;
use std::path::Path;
use std::time::Duration;

use futures_lite::future::zip;
use futures_util::future::join_all;
use protocol::{BrokerEpoch, Str, Uuid};

use super::Fatal;
use super::directories::{Directories, Directory};
use crate::host::{Host, Urgency, timeout};
use crate::metadata::Broker;
use crate::stored::{self, DiskError, Stored};

const VOUCHER: &str = "shardlog.voucher";
/// A voucher that no longer holds. Its epoch still tells how old the logs are.
const WITHDRAWN: &str = "shardlog.withdrawn";

/// A disk that has failed may never answer.
const WITHDRAWAL_PATIENCE: Duration = Duration::from_secs(5);

protocol::message! {
    /// Says that the logs here have all that a broker wrote to them under this epoch.
    pub(super) struct Voucher {
        broker_epoch: BrokerEpoch,
        /// While the broker runs, that holds only as long as this page cache does.
        page_cache: Option<Str>,
        /// The other directories whose vouchers no longer hold, whatever those say.
        failed: Vec<Uuid>,
    }
}

impl Stored for Voucher {
    const KIND: [u8; 4] = *b"SLVO";
    const VERSION: i16 = 0;
}

impl Directory {
    /// Whether nothing that was entrusted to this broker can have been lost. A process that died
    /// between registering and vouching never served, so the voucher before it still counts.
    pub(super) fn is_whole(&self, registered: &Broker) -> bool {
        self.valid_voucher().is_some_and(|voucher| {
            let is_cached = |cache: &Str| !cache.is_empty() && *cache == self.mount.page_cache;
            (registered.served_epoch..=registered.epoch).contains(&voucher.broker_epoch)
                && voucher.page_cache.as_ref().is_none_or(is_cached)
        })
    }

    /// The epoch of the last process that used it.
    pub(super) fn vouched_epoch(&self) -> Option<BrokerEpoch> {
        self.voucher.as_ref().map(|voucher| voucher.broker_epoch)
    }

    /// Whether it still worked after the other had failed, even if it has failed since.
    pub(super) fn has_outlived(&self, other: &Self) -> bool {
        self.voucher.as_ref().is_some_and(|voucher| voucher.failed.contains(&other.id))
    }

    pub(super) fn was_stopped_cleanly(&self) -> bool {
        self.valid_voucher().is_some_and(|voucher| voucher.page_cache.is_none())
    }

    pub(super) async fn load_voucher(&mut self, host: &impl Host) -> Result<(), DiskError> {
        for name in [VOUCHER, WITHDRAWN] {
            match stored::load(host, &self.mount.path.join(name)).await {
                Ok(None) => {}
                Ok(voucher) => {
                    (self.voucher, self.is_withdrawn) = (voucher, name == WITHDRAWN);
                    break;
                }
                Err(damage @ DiskError::Damaged { .. }) => tracing::warn!("{damage}"),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn valid_voucher(&self) -> Option<&Voucher> {
        self.voucher.as_ref().filter(|_| !self.is_withdrawn)
    }
}

impl Directories {
    /// Withdraws the vouchers that others speak against.
    pub(super) fn compare_vouchers(&mut self) {
        let vouchers = self.all.iter().filter_map(|directory| directory.voucher.as_ref());
        let failed = Vec::from_iter(vouchers.flat_map(|voucher| voucher.failed.clone()));
        self.all.iter_mut().for_each(|it| it.is_withdrawn |= failed.contains(&it.id));
    }

    /// To be called before the first write under an epoch, and with `is_synced` after the last.
    pub(super) async fn vouch(
        &self,
        host: &impl Host,
        broker_epoch: BrokerEpoch,
        is_synced: bool,
    ) -> Result<(), Fatal> {
        let turn = self.voucher_turn.acquire().await;
        for (_, Directory { mount, is_withdrawn, .. }) in self.online_logs() {
            let voucher = Voucher {
                broker_epoch,
                page_cache: (!is_synced).then(|| mount.page_cache.clone()),
                failed: self.failed().map(|directory| directory.id).collect(),
            };
            let path = mount.path.join(VOUCHER);
            match stored::save(host, &path, &voucher, Urgency::Foreground).await {
                Ok(()) if *is_withdrawn => _ = host.remove_file(&mount.path.join(WITHDRAWN)).await,
                Ok(()) => {}
                Err(error) => _ = self.disks.fail(&error),
            }
        }
        drop(turn);
        self.withdraw(host).await;
        self.check()
    }

    /// After a failed write or sync, the page cache may have dropped what was acknowledged. Such a
    /// directory may refuse to give up its voucher, so the others' speak against it too. Returns
    /// whether either has worked.
    pub(super) async fn withdraw(&self, host: &impl Host) -> bool {
        if self.failed().next().is_none() {
            return true;
        }
        let _turn = timeout(host, WITHDRAWAL_PATIENCE, self.voucher_turn.acquire()).await;
        let failed = Vec::from_iter(self.failed().map(|directory| directory.id));
        let voided = self.failed().map(|directory| async move {
            timeout(host, WITHDRAWAL_PATIENCE, void(host, &directory.mount.path)).await
        });
        let noted = self.online_logs().map(|(_, directory)| {
            timeout(host, WITHDRAWAL_PATIENCE, speak_against(host, &directory.mount.path, &failed))
        });
        let (voided, noted) = zip(join_all(voided), join_all(noted)).await;
        voided.iter().all(|result| matches!(result, Some(Ok(()))))
            || noted.iter().any(|result| matches!(result, Some(Ok(true))))
    }

    /// For a directory that works, and has been found to have lost something.
    pub(super) async fn distrust(&mut self, host: &impl Host, place: usize) -> io::Result<()> {
        self.all[place].is_withdrawn = true;
        void(host, &self.all[place].mount.path).await
    }

    /// Those that have failed in this process's hands.
    fn failed(&self) -> impl Iterator<Item = &Directory> {
        let has_failed = |&(place, directory): &(usize, &Directory)| {
            self.disks.is_offline(place) && directory.mount.failure.is_none()
        };
        self.logs().iter().enumerate().filter(has_failed).map(|(_, directory)| directory)
    }
}

/// No sync is needed: a reboot voids the voucher of a running broker anyway.
async fn void(host: &impl Host, directory: &Path) -> io::Result<()> {
    let voucher = directory.join(VOUCHER);
    match host.rename(&voucher, &directory.join(WITHDRAWN)).await {
        Err(error) if error.kind() != io::ErrorKind::NotFound => host.remove_file(&voucher).await,
        _ => Ok(()),
    }
}

/// Returns false if the directory has no voucher.
async fn speak_against(
    host: &impl Host,
    directory: &Path,
    failed: &[Uuid],
) -> Result<bool, DiskError> {
    let path = directory.join(VOUCHER);
    let Some(mut voucher) = stored::load::<Voucher>(host, &path).await? else { return Ok(false) };
    let news = Vec::from_iter(failed.iter().filter(|id| !voucher.failed.contains(id)));
    if !news.is_empty() {
        voucher.failed.extend(news);
        stored::save(host, &path, &voucher, Urgency::Foreground).await?;
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;
    use crate::node::Mount;
    use crate::sim::World;

    #[test]
    fn a_failed_directory_is_not_believed_even_if_it_keeps_its_voucher() {
        let paths = ["/one", "/two"];
        for is_broken in [false, true] {
            let world = World::new(0);
            let machine = world.machine("broker");
            paths.iter().for_each(|path| machine.create_dirs(path));
            machine.create_dirs("/one/shardlog.metadata");
            let (host, settings) =
                (machine.start(), Settings::for_tests(&[("log.dirs", "/one,/two")]));
            let mount =
                |path: &str| Mount { path: path.into(), page_cache: "boot".into(), failure: None };
            let inspect =
                async || Directories::inspect(&host, &settings, paths.map(mount).into()).await;
            let found = host.block_on(async {
                let mut directories = inspect().await.unwrap();
                directories.claim(&host, &settings, &"cluster".into()).await.unwrap();
                directories.vouch(&host, BrokerEpoch(1), false).await.unwrap();
                machine.break_directory(is_broken.then_some("/two".as_ref()));
                directories.disks.fail(&DiskError::damaged("/two/t-0".as_ref(), "it has failed"));
                assert!(directories.withdraw(&host).await);
                machine.break_directory(None);
                inspect().await.unwrap()
            });
            let registered = Broker { epoch: BrokerEpoch(1), ..Broker::default() };
            let verdict = |it: &Directory| (it.is_whole(&registered), it.vouched_epoch());
            let logs = found.as_ref().unwrap().logs();
            assert!(logs[0].has_outlived(&logs[1]) && !logs[1].has_outlived(&logs[0]));
            let verdicts = Vec::from_iter(logs.iter().map(verdict));
            assert_eq!(verdicts, [true, false].map(|is_whole| (is_whole, Some(BrokerEpoch(1)))));
        }
    }

    #[test]
    fn a_voucher_counts_from_the_last_epoch_that_served_and_in_its_own_page_cache() {
        let registered =
            Broker { served_epoch: BrokerEpoch(5), epoch: BrokerEpoch(8), ..Broker::default() };
        for (epoch, page_cache, is_whole) in [
            (4, None, false),
            (5, None, true),
            (8, Some("this boot"), true),
            (8, Some("last boot"), false),
            (9, None, false),
        ] {
            let (broker_epoch, page_cache) = (BrokerEpoch(epoch), page_cache.map(Str::from));
            let mount = Mount { path: "".into(), page_cache: "this boot".into(), failure: None };
            let mut directory = Directory::new(mount, Uuid::ZERO);
            directory.voucher = Some(Voucher { broker_epoch, page_cache, failed: Vec::new() });
            assert_eq!(directory.is_whole(&registered), is_whole, "{epoch}");
            directory.is_withdrawn = true;
            assert!(!directory.is_whole(&registered));
        }
    }
}

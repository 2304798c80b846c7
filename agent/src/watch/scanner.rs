//! Takes snapshots, and has them judged: the driver's lists, then `/proc`, then the driver again, then
//! whatever more the judge asks for. A scan blocks its thread.

use super::details::Details;
use super::gpus::KnownGpus;
use super::memory::Memory;
use super::table::{Found, Table, Wanted};
use super::witness::Witness;
use super::{Depth, reset_facts};
use crate::config::Config;
use crate::host::devices::Devices;
use crate::host::process::{Extent, Reader};
use crate::host::view;
use crate::lookup::Lookups;
use crate::nvidia::{Driver, Question, Reading};
use janitor_domain::judge::lineage::Lineage;
use janitor_domain::judge::site::Site;
use janitor_domain::judge::{AgentState, Needs, assess};
use janitor_domain::observe::{Device, GpuReading, Pid, Snapshot};
use janitor_domain::report::{Report, ResetFacts};
use janitor_domain::text;
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

pub struct Scanner {
    site: Site,
    config: Config,
    driver: Driver,
    table: Table,
    lookups: Lookups,
    details: Details,
    witness: Option<Witness>,
    gpus: KnownGpus,
    /// The pids that the driver listed on each GPU at the last scan.
    last_listed: Vec<Option<BTreeSet<Pid>>>,
    /// Why the last scan could have missed holders altogether.
    blind: Option<String>,
    reset_facts: Option<ResetFacts>,
    reader: Option<Arc<Reader>>,
    lineage: Lineage,
    /// What the judge asked for last time, and will most likely ask for again.
    needs: Needs,
    was_in_maintenance: bool,
}

/// A report, with all that the judge made it from.
pub struct Scan {
    pub snapshot: Snapshot,
    pub agent: AgentState,
    pub report: Report,
}

impl Scanner {
    pub fn resume(config: &Config, lineage: Lineage, gpus: KnownGpus) -> Self {
        Self {
            site: config.site(),
            config: config.clone(),
            driver: Driver::default(),
            table: Table::default(),
            lookups: Lookups::new(config),
            details: Details::default(),
            witness: None,
            gpus,
            last_listed: Vec::new(),
            blind: None,
            reset_facts: None,
            reader: None,
            lineage,
            needs: Needs::default(),
            was_in_maintenance: false,
        }
    }

    pub fn for_one_command(config: &Config) -> Self {
        Self {
            driver: Driver::patient(config.attach_deadline()),
            ..Self::resume(config, Lineage::default(), KnownGpus::default())
        }
    }

    /// Also follows what happens between scans, from now on.
    pub fn witnessing(self) -> Self {
        Self {
            witness: Some(Witness::start(&self.config)),
            ..self
        }
    }

    /// What is to outlast a restart, as of this report.
    pub fn memory(&self, report: &Report) -> Memory {
        Memory {
            lineage: self.lineage.clone(),
            watched_until: Some(report.at),
            boot_id: report.boot_id.clone(),
            gpus: self.gpus.clone(),
        }
    }

    pub fn measured_ms(&self) -> Option<u64> {
        self.lineage.measured_ms()
    }

    pub async fn release_driver(&mut self, released: bool) {
        self.driver.release(released).await;
    }

    pub fn is_nvml_open(&self) -> bool {
        self.driver.pid().is_some()
    }

    /// Whether the driver lists other pids than at the last scan, or a new process matters. It is cheap.
    pub async fn has_news(&mut self) -> bool {
        let Some(reader) = self.reader.clone() else {
            return true;
        };
        let pids: Result<Vec<Option<BTreeSet<Pid>>>, _> = self.driver.ask(&Question::Pids).await;
        !pids.is_ok_and(|pids| pids == self.last_listed)
            || self.table.has_news(&reader, self.driver.pid())
    }

    /// Takes a snapshot and has it judged. If a shallow one casts doubt on anybody new, a deeper one follows.
    pub async fn scan(&mut self, depth: Depth, agent: &dyn Fn() -> AgentState) -> Scan {
        let mut doubted_before = self.needs.doubted.clone();
        let mut scan = self.scan_once(depth, agent).await;
        if depth == Depth::Routine && !self.needs.doubted.is_subset(&doubted_before) {
            doubted_before.clone_from(&self.needs.doubted);
            scan = self.scan_once(Depth::Recheck, agent).await;
        }
        let needs_fresh_facts = !self.needs.doubted.is_subset(&doubted_before)
            || depth == Depth::Glance && self.needs.other_holders;
        if depth < Depth::Quick && needs_fresh_facts {
            scan = self.scan_once(Depth::Quick, agent).await;
        }
        if depth == Depth::Full {
            let setups = self.driver.ask(&Question::Setup).await.unwrap_or_default();
            self.reset_facts = Some(reset_facts::gather(
                &self.config,
                scan.snapshot.view,
                self.table.unread(),
                self.blind.clone(),
                setups,
            ));
        }
        scan.report.reset_facts.clone_from(&self.reset_facts);
        scan
    }

    async fn scan_once(&mut self, depth: Depth, agent: &dyn Fn() -> AgentState) -> Scan {
        // The end of maintenance is an admin's word that the GPUs are now as they should be.
        let is_in_maintenance = agent().maintenance;
        let forgets_gpus = self.was_in_maintenance && !is_in_maintenance;
        self.was_in_maintenance = is_in_maintenance;

        let (mut snapshot, found) = self.snapshot(depth, forgets_gpus).await;
        if let Some(witness) = &mut self.witness {
            witness.testify(&mut snapshot);
        }
        self.lookups.add_names(&mut snapshot).await;
        let mut details = self.needs.clone();
        loop {
            self.lookups.add_jobs(&mut snapshot, &details.jobs).await;
            self.details.add(&mut snapshot, &found, &details);
            let agent = agent();
            let judgement = assess(&self.site, &self.lineage, &snapshot, &agent);
            // This ends, since `details` only grows and the snapshot has only so many processes.
            if !details.add_details(&judgement.needs) {
                (self.lineage, self.needs) = (judgement.lineage, judgement.needs);
                return Scan {
                    snapshot,
                    agent,
                    report: judgement.report,
                };
            }
        }
    }

    async fn snapshot(&mut self, depth: Depth, forgets_gpus: bool) -> (Snapshot, Found) {
        let before: Result<Reading, _> = self.driver.ask(&Question::Read { work: false }).await;
        let listed_before = before
            .as_ref()
            .map(|reading| listed(&reading.gpus))
            .unwrap_or_default();
        // NVML may just have created the device files.
        let reader = Arc::new(self.new_reader());
        let asked = self
            .lineage
            .pids()
            .chain(listed_before.iter().copied())
            .collect();
        let listed_last_time = self
            .last_listed
            .iter()
            .flatten()
            .flatten()
            .copied()
            .collect();
        let doubted = &self.needs.doubted | &(&listed_before ^ &listed_last_time);
        let wanted = Wanted {
            depth,
            pids: &asked,
            doubted: &doubted,
            ignored: self.driver.pid(),
        };
        let found = self.table.scan(&reader, &wanted);
        let uptime_ms = view::uptime_ms();
        self.blind = found
            .as_ref()
            .err()
            .map(|error| format!("cannot list /proc: {error}"));
        let mut found = found.unwrap_or_else(|_| Found {
            hidden: asked,
            ..Found::default()
        });

        let after = match before {
            Ok(_) => self.driver.ask(&Question::Read { work: true }).await,
            failed => failed,
        };
        let mut problems = Vec::from_iter(after.as_ref().err().cloned());
        let mut reading = self.with_known_gpus(after.ok(), forgets_gpus);
        let late = listed(&reading.gpus)
            .into_iter()
            .filter(|pid| *pid != 0 && !listed_before.contains(pid));
        self.table.read(
            &reader,
            late.map(|pid| (pid, Extent::Whole)).collect(),
            &mut found,
        );
        for context in reading
            .gpus
            .iter_mut()
            .flat_map(|gpu| gpu.contexts.iter_mut().flatten())
        {
            context.steady = listed_before.contains(&context.pid);
        }

        self.blind = self
            .blind
            .take()
            .or_else(|| self.missing_device(&reader.devices, &reading.gpus));
        problems.extend(self.blind.clone());
        if !found.blocked.is_empty() {
            problems.push(format!(
                "reading {} blocks",
                text::pids(found.blocked.iter().copied())
            ));
        }
        self.reader = Some(reader);
        let snapshot = Snapshot {
            boot_id: view::boot_id(),
            at: jiff::Timestamp::now(),
            uptime_ms,
            ticks_per_second: procfs::ticks_per_second(),
            view: view::view(),
            driver: reading.driver,
            gpus: reading.gpus,
            processes: found
                .sightings
                .values()
                .map(|sighting| sighting.process.clone())
                .collect(),
            hidden: found.hidden.clone(),
            problems,
            ..Snapshot::default()
        };
        (snapshot, found)
    }

    fn new_reader(&self) -> Reader {
        Reader {
            devices: Devices::under(&self.config.dev_root),
            other_files: Default::default(),
            environment_keys: self.site.environment_keys(),
            system_names: self.site.system_names(),
            janitor: std::fs::metadata("/proc/self/exe")
                .ok()
                .map(|own| (own.dev(), own.ino())),
        }
    }

    fn with_known_gpus(&mut self, reading: Option<Reading>, forgets_gpus: bool) -> Reading {
        let Some(reading) = reading else {
            self.last_listed.clear();
            return Reading {
                driver: None,
                gpus: self.gpus.unread(),
            };
        };
        if forgets_gpus {
            self.gpus = KnownGpus::default();
        }
        self.last_listed = reading
            .gpus
            .iter()
            .map(|gpu| Some(gpu.contexts.as_ref()?.iter().map(|it| it.pid).collect()))
            .collect();
        Reading {
            gpus: self.gpus.complete(reading.gpus),
            ..reading
        }
    }

    fn missing_device(&self, devices: &Devices, gpus: &[GpuReading]) -> Option<String> {
        let folder = self.config.dev_root.display();
        if devices.is_empty() && !gpus.is_empty() {
            return Some(format!(
                "there is no nvidia device file in {folder}, so no holder can be found"
            ));
        }
        let mut wanted = gpus
            .iter()
            .filter(|gpu| gpu.contexts.is_some())
            .filter_map(|gpu| gpu.minor.map(Device::Gpu));
        let missing = wanted.find(|device| !devices.knows(*device))?;
        Some(format!(
            "there is no {} in {folder}, so its holders cannot be found",
            missing.file_name()
        ))
    }
}

fn listed(gpus: &[GpuReading]) -> BTreeSet<Pid> {
    gpus.iter()
        .flat_map(|gpu| gpu.contexts.iter().flatten())
        .map(|context| context.pid)
        .collect()
}

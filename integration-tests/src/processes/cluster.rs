//! Carries out a plan's steps on real processes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Write},
    os::unix::process::ExitStatusExt,
    path::Path,
    process::ExitStatus,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use ordercast::Status;
use rustix::process::Signal;
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};
use tracing_subscriber::fmt::{
    format::Writer,
    time::{FormatTime, SystemTime},
};

use super::{
    Campaign, Fault, Finding, Report,
    calls::{Reply, Request},
    clients,
    member::{SUPERSEDED, Settings},
    network::{Network, free_address, listen, name},
    plan::{Plan, SLOTS, Slot, Step},
    process::Process,
    record::{Era, Record},
};

/// Generous, since it only runs out when the campaign fails.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);
/// For this long before and after a fault the clients call without rest, so that it catches messages
/// at every stage of their way.
const RUSH: Duration = Duration::from_millis(20);

struct Running {
    process: Process,
    /// It ends with the process.
    relay: JoinHandle<()>,
}

pub(super) struct Cluster<'a> {
    campaign: &'a Campaign,
    plan: &'a Plan,
    directory: &'a Path,
    journal: File,
    settings: BTreeMap<Slot, Settings>,
    running: BTreeMap<Slot, Running>,
    /// Slots whose next process is a restart, and those whose next is a new member.
    stopped: BTreeSet<Slot>,
    retired: BTreeSet<Slot>,
    network: Arc<Network>,
    record: Arc<Mutex<Record>>,
    rush: watch::Sender<Instant>,
    /// The era of the processes that are started now, and the last that has been used.
    era: Era,
    last_era: Era,
    report: Report,
}

impl<'a> Cluster<'a> {
    pub(super) fn new(
        campaign: &'a Campaign,
        plan: &'a Plan,
        directory: &'a Path,
    ) -> io::Result<Self> {
        let relay = |slot| Ok((slot, free_address()?));
        let relays: BTreeMap<_, _> = SLOTS.map(relay).into_iter().collect::<io::Result<_>>()?;
        let founders: Vec<_> = plan.founders.iter().map(|it| (name(*it), relays[it])).collect();
        let mut settings = BTreeMap::new();
        for (slot, advertise) in relays {
            let (name, listen, founders) = (name(slot), free_address()?, founders.clone());
            let Campaign { mode, workload, defect, .. } = *campaign;
            let data_dir = directory.join(name.as_str());
            let one =
                Settings { name, mode, workload, listen, advertise, founders, data_dir, defect };
            settings.insert(slot, one);
        }
        Ok(Self {
            campaign,
            plan,
            directory,
            journal: File::create(directory.join("steps.log"))?,
            settings,
            running: BTreeMap::new(),
            stopped: BTreeSet::new(),
            retired: BTreeSet::new(),
            network: Arc::default(),
            record: Arc::new(Mutex::new(Record::new())),
            rush: watch::Sender::new(Instant::now()),
            era: 0,
            last_era: 0,
            report: Report::default(),
        })
    }

    /// No process outlives this call.
    pub(super) async fn run(mut self) -> Result<Report, Finding> {
        let outcome = self.follow_plan().await;
        for Running { process, .. } in self.running.values_mut() {
            process.signal(Signal::KILL)?;
            process.wait().await?;
        }
        // A wrong answer may be why the group got stuck, so it is the better finding.
        let outcome = self.record().judge().and(outcome);
        if outcome.is_err() {
            fs::write(self.directory.join("calls.log"), self.record().transcript())?;
        }
        let totals = self.record().totals();
        (self.report.answered, self.report.unknown, self.report.histories) = totals;
        let totals = self.record().job_totals();
        (self.report.retries, self.report.ended_leases) = totals;
        let totals = self.record().lock_totals();
        (self.report.grants, self.report.fenced_writes) = totals;
        outcome.map(|()| self.report)
    }

    async fn follow_plan(&mut self) -> Result<(), Finding> {
        for step in &self.plan.steps {
            if step.strikes() {
                self.rush.send_replace(Instant::now() + 2 * RUSH);
                sleep(RUSH).await;
            }
            self.note(format!("{step:?}"))?;
            self.check_processes().await?;
            self.take(step).await?;
        }
        let unreached = self.plan.faults.iter().find(|it| !self.report.faults.contains_key(it));
        unreached.map_or(Ok(()), |fault| Err(Finding::Unreached(*fault)))
    }

    async fn take(&mut self, step: &Step) -> Result<(), Finding> {
        match step {
            Step::Start(slots) => self.start(slots, self.era).await?,
            Step::Kill(slots) => self.kill(slots).await?,
            Step::Leave(slots) => self.leave(slots, || Request::Leave).await?,
            Step::Retire(slot) => {
                self.leave(&[*slot], || Request::Retire).await?;
                self.stopped.remove(slot);
                self.retired.insert(*slot);
                let data_dir = &self.settings[slot].data_dir;
                if data_dir.exists() {
                    fs::remove_dir_all(data_dir)?;
                }
            }
            Step::Remove { member, via } => self.remove(*member, *via).await?,
            Step::Freeze(slot) => self.process(*slot).signal(Signal::STOP)?,
            Step::Thaw(slot) => {
                self.count(Fault::Freeze, self.process(*slot).is_frozen());
                self.process(*slot).signal(Signal::CONT)?;
            }
            Step::Cut(links) => self.network.cut(links),
            Step::Heal => self.count(Fault::Partition, self.network.heal()),
            Step::Lost => {
                self.record().lose(self.era);
                self.era = self.new_era();
                self.count(Fault::LostMajority, !self.running.is_empty());
            }
            Step::FoundRival => {
                let (era, founders) = (self.new_era(), &self.plan.founders);
                self.start(founders, era).await?;
                let since = self.record().now();
                let all_answer = async |it: &Self| it.all_have_answered(since);
                self.wait_until("both groups answer", all_answer).await?;
            }
            Step::AwaitYield => {
                for slot in &self.plan.founders {
                    self.reap(*slot, is_superseded).await?;
                }
                self.count(Fault::RivalGroup, true);
            }
            Step::Pause(duration) => sleep(*duration).await,
            Step::Settle => self.settle().await?,
        }
        Ok(())
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().expect("no client has panicked")
    }

    fn process(&self, slot: Slot) -> &Process {
        &self.running[&slot].process
    }

    fn new_era(&mut self) -> Era {
        self.last_era += 1;
        self.last_era
    }

    fn count(&mut self, fault: Fault, took_effect: bool) {
        if took_effect {
            *self.report.faults.entry(fault).or_default() += 1;
        }
    }

    /// Writes a line with the time as the members' logs have it, and as the calls have it.
    fn note(&mut self, text: String) -> io::Result<()> {
        let (mut time, now) = (String::new(), self.record().now());
        SystemTime.format_time(&mut Writer::new(&mut time)).map_err(io::Error::other)?;
        writeln!(self.journal, "{time} {now:.3?} {text}")
    }

    async fn start(&mut self, slots: &[Slot], era: Era) -> Result<(), Finding> {
        let are_all_stopped = self.plan.founders.iter().all(|it| self.stopped.contains(it));
        self.count(Fault::FoundersRestart, are_all_stopped && slots == self.plan.founders);
        for &slot in slots {
            let (restarts, joins) = (self.stopped.remove(&slot), self.retired.remove(&slot));
            self.count(Fault::Restart, restarts);
            self.count(Fault::Join, joins);

            let settings = &self.settings[&slot];
            let number = self.record().add_process(settings.name.clone(), era);
            let log = File::create(self.directory.join(format!("{slot}-{number}.log")))?;
            let listener = listen(settings.advertise).await?;
            let process = Process::start(&self.campaign.program, settings, number, log)?;
            clients::call_for_ever(&process, &self.record, &self.rush, self.campaign);
            let (network, ended) = (self.network.clone(), process.pipe.clone().closed());
            let relay = tokio::spawn(network.relay(listener, (slot, settings.listen), ended));
            self.running.insert(slot, Running { process, relay });
        }
        Ok(())
    }

    async fn kill(&mut self, slots: &[Slot]) -> Result<(), Finding> {
        // The survivors of a lost majority may have stopped by themselves.
        let slots: Vec<_> = slots.iter().filter(|it| self.running.contains_key(it)).collect();
        for slot in &slots {
            self.process(**slot).signal(Signal::KILL)?;
        }
        for &slot in slots {
            let is_lost = self.record().is_lost(self.process(slot).number);
            let is_killed = |status: ExitStatus| status.signal() == Some(Signal::KILL.as_raw());
            let status =
                self.reap(slot, |it| is_killed(it) || is_lost && is_superseded(it)).await?;
            self.count(Fault::Kill, is_killed(status));
        }
        self.count(Fault::KillAll, self.running.is_empty());
        Ok(())
    }

    async fn leave(&mut self, slots: &[Slot], request: fn() -> Request) -> Result<(), Finding> {
        for slot in slots {
            self.process(*slot).pipe.post(request()).await;
        }
        for slot in slots {
            self.reap(*slot, |status| status.success()).await?;
            self.count(Fault::Leave, true);
        }
        Ok(())
    }

    /// Waits for a process to end, and for its relay to stop listening.
    async fn reap(
        &mut self,
        slot: Slot,
        is_expected: impl Fn(ExitStatus) -> bool,
    ) -> Result<ExitStatus, Finding> {
        let process = &mut self.running.get_mut(&slot).expect("it was started").process;
        let number = process.number;
        let Ok(status) = timeout(PATIENCE, process.wait()).await else {
            return Err(self.stuck(&format!("{slot} stops")).await);
        };
        let status = status?;
        if let Some(Running { relay, .. }) = self.running.remove(&slot) {
            relay.await.map_err(io::Error::other)?;
        }
        self.stopped.insert(slot);
        if is_expected(status) {
            return Ok(status);
        }
        let log = fs::read_to_string(self.directory.join(format!("{slot}-{number}.log")))?;
        let last_words = log.lines().last().unwrap_or_default();
        Err(Finding::Exit(format!("{slot} ({number}) ended with {status}: {last_words}")))
    }

    /// Fails if a process has ended by itself, unless it was left over from a lost group.
    async fn check_processes(&mut self) -> Result<(), Finding> {
        for slot in SLOTS {
            let Some(Running { process, .. }) = self.running.get_mut(&slot) else { continue };
            if let (Some(_), number) = (process.exit_status()?, process.number) {
                let is_lost = self.record().is_lost(number);
                self.reap(slot, |status| is_lost && is_superseded(status)).await?;
            }
        }
        Ok(())
    }

    /// Under the sequencer, the group may have dropped a dead member before it is asked to.
    async fn remove(&mut self, member: Slot, via: Slot) -> Result<(), Finding> {
        let view = async |it: &Self| it.status(via).await?.view;
        let before = view(self).await.map(|view| view.id);
        let reply = self.ask(via, Request::Remove(name(member))).await;
        let is_dead = !self.running.contains_key(&member);
        let is_removed = async |it: &Self| {
            view(it).await.is_some_and(|view| match is_dead {
                true => view.members.iter().all(|it| it.name != name(member)),
                // It may be back before anyone looks.
                false => Some(view.id) > before,
            })
        };
        self.wait_until(&format!("{member} is removed"), is_removed).await?;
        self.count(Fault::Remove, matches!(reply, Some(Reply::Removing(true))));
        Ok(())
    }

    async fn ask(&self, slot: Slot, request: Request) -> Option<Reply> {
        timeout(PATIENCE / 10, self.process(slot).pipe.ask(request)).await.ok()?
    }

    async fn status(&self, slot: Slot) -> Option<Status> {
        match self.ask(slot, Request::Status).await? {
            Reply::Status(status) => Some(*status),
            _ => None,
        }
    }

    fn all_have_answered(&self, since: Duration) -> bool {
        self.running.values().all(|it| self.record().has_answered_since(it.process.number, since))
    }

    /// Whether all processes are ready, in one view that lists them and nobody else.
    async fn is_whole(&self) -> bool {
        let mut views = Vec::new();
        for slot in self.running.keys() {
            let Some(Reply::Ready) = self.ask(*slot, Request::Ready).await else { return false };
            views.push(self.status(*slot).await.and_then(|status| status.view));
        }
        views.dedup();
        let [Some(view)] = &views[..] else { return false };
        let listed: BTreeSet<_> = view.members.iter().map(|it| it.name.clone()).collect();
        listed == self.running.keys().map(|slot| name(*slot)).collect()
    }

    async fn settle(&mut self) -> Result<(), Finding> {
        let since = self.record().now();
        let is_settled = async |it: &Self| it.all_have_answered(since) && it.is_whole().await;
        self.wait_until("all members are in one view and answer", is_settled).await?;
        let took = self.record().now() - since;
        self.report.slowest_recovery = self.report.slowest_recovery.max(took);
        self.record().judge()
    }

    async fn wait_until(
        &mut self,
        what: &str,
        holds: impl AsyncFn(&Self) -> bool,
    ) -> Result<(), Finding> {
        let deadline = Instant::now() + PATIENCE;
        while !holds(self).await {
            self.check_processes().await?;
            if Instant::now() > deadline {
                return Err(self.stuck(what).await);
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    async fn stuck(&self, what: &str) -> Finding {
        let mut text = format!("waited {PATIENCE:?} until {what}");
        for slot in self.running.keys() {
            text += &match self.status(*slot).await {
                Some(status) => format!("\n{slot}: {status}\n   {}", serde_json::json!(status)),
                None => format!("\n{slot} gives no status"),
            };
        }
        Finding::Stuck(text)
    }
}

fn is_superseded(status: ExitStatus) -> bool {
    status.code() == Some(SUPERSEDED.into())
}

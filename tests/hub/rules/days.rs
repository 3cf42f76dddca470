//! Simulated days of an hourly hub with one or two trusted observers: the real second look against a simulated site,
//! the real rules on what it gets, and the hub's schedule of follow-ups and controls.
//!
//! The rules were set with the even seeds. The odd ones are only ever counted.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use Story::*;
use observer_hub::{
    base::{
        body::Body,
        crypto::Digest,
        timestamp::{Timestamp, millis},
    },
    net::{Attempt, Failure, Heard, Step, Visit, ask_everyone},
    rules::{
        corroboration::{
            Basis, History, Listed, Row, Table,
            cause::{Cause, SCANS_CONSIDERED},
        },
        fields::PageCache,
        problems::{self, AlertState, Event, Facts, Intent, Standing, Watch},
        protocol::{Credit, Identity, Mask, PRIMARY, Profile, Reading, Status, TargetUrl, tasks::Task},
        robots::{RobotsAnswer, RobotsFile, RobotsReport, file_url},
        schedule::{Outcome, Schedule},
    },
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use tokio::time::{Instant, sleep, sleep_until};

use crate::support::{DAY, HOUR, MINUTE, URL, json};

static PAGES: LazyLock<PageCache> = LazyLock::new(PageCache::default);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Story {
    RateLimit,
    SingleErrors,
    AbTestOfAParagraph,
    AbTestOfThePage,
    Edits,
    // The rest are faults, which start and are mended during the day.
    Block,
    BlockBehindARateLimit,
    WallWith200,
    ObserversNetworkRefused,
    Gone,
    Down,
    Disallowed,
    RobotsDown,
    Noindex,
    Shell,
    Teaser,
}

const INNOCENT: [Story; 5] = [RateLimit, SingleErrors, AbTestOfAParagraph, AbTestOfThePage, Edits];
const FAULTS: [Story; 11] = [
    Block,
    BlockBehindARateLimit,
    WallWith200,
    ObserversNetworkRefused,
    Gone,
    Down,
    Disallowed,
    RobotsDown,
    Noindex,
    Shell,
    Teaser,
];

struct Site {
    story: Story,
    random: StdRng,
    start: Instant,
    fault: std::ops::Range<Duration>,
    latency: Duration,
    /// Requests a second, and each reader's tokens with the time that they were counted.
    rate: f64,
    buckets: BTreeMap<usize, (f64, Duration)>,
    /// Whether the limit counts by whole seconds, as opposed to refilling steadily.
    fixed_window: bool,
    /// None drops the connection.
    refusal: Option<u16>,
    /// How often a request meets an error, or the other side of an A/B test.
    chance: f64,
    victims: Vec<String>,
}

fn text(seed: u64, words: usize) -> String {
    let mut random = StdRng::seed_from_u64(seed);
    (0..words).map(|_| format!("word{} ", random.random_range(0..500))).collect()
}

fn answer(status: Option<u16>, body: String) -> Attempt {
    let mut attempt = Attempt { route: vec![URL.parse().unwrap()], ..Attempt::default() };
    if status.is_none() {
        let failure = Failure { step: Step::Read, detail: "dropped".into(), heard: Heard::Answer };
        attempt.record.error = Some(failure.to_string());
        return Attempt { failure: Some(failure), ..attempt };
    }
    attempt.record.status = status;
    attempt.record.url_final = Some(URL.into());
    attempt.record.sha256 = Some(Digest::of(&body));
    Attempt { body: Body::new(body), ..attempt }
}

impl Site {
    fn new(story: Story, seed: u64, identities: &[Identity]) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let begins = HOUR * 2 + HOUR.mul_f64(random.random_range(0.0..8.0));
        let mut victims: Vec<String> =
            identities.iter().map(|identity| identity.id.clone()).filter(|id| id != "browser").collect();
        victims.shuffle(&mut random);
        victims.truncate(random.random_range(1..12));
        Self {
            story,
            start: Instant::now(),
            fault: begins..begins + HOUR.mul_f64(random.random_range(3.0..9.0)),
            latency: Duration::from_millis(random.random_range(5..400)),
            rate: random.random_range(2..=20).into(),
            buckets: BTreeMap::new(),
            fixed_window: random.random(),
            refusal: [Some(429), Some(503), Some(403), None][random.random_range(0..4)],
            chance: if story == SingleErrors {
                random.random_range(0.001..0.005)
            } else {
                random.random_range(0.05..0.5)
            },
            victims,
            random,
        }
    }

    fn has(&self, story: Story) -> bool {
        self.story == story && self.fault.contains(&self.start.elapsed())
    }

    fn admits(&mut self, reader: usize) -> bool {
        let now = self.start.elapsed();
        let now = if self.fixed_window { Duration::from_secs(now.as_secs()) } else { now };
        let (tokens, counted_at) = self.buckets.entry(reader).or_insert((self.rate, now));
        *tokens = self.rate.min(*tokens + (now - *counted_at).as_secs_f64() * self.rate);
        *counted_at = now;
        let admitted = *tokens >= 1.0;
        *tokens -= f64::from(admitted);
        admitted
    }

    fn serve(&mut self, reader: usize, identity: &str) -> Attempt {
        let is_victim = self.victims.iter().any(|victim| victim == identity);
        let by_chance = self.random.random_bool(self.chance);
        let page = |html: String| answer(Some(200), html);
        let usual = format!("<p>{}", text(1, 60));
        let is_admitted = self.admits(reader);
        match self.story {
            RateLimit | BlockBehindARateLimit if !is_admitted => answer(self.refusal, "Slow down".into()),
            SingleErrors if by_chance => {
                answer([Some(500), Some(502), None][self.random.random_range(0..3)], "Sorry".into())
            }
            AbTestOfAParagraph if by_chance => page(format!("{usual}<p>{}", text(2, 15))),
            AbTestOfThePage if by_chance => page(format!("<p>{}", text(2, 70))),
            Edits => {
                let edition = self.start.elapsed().as_secs() / self.fault.start.div_f64(4.0).as_secs();
                page(format!("<p>{}", text(edition, 60 + edition as usize % 7)))
            }
            story if !self.has(story) => page(usual),
            Block | BlockBehindARateLimit if is_victim => answer(self.refusal, "No".into()),
            WallWith200 if is_victim => page("<script id=anubis_challenge></script>Denied".into()),
            ObserversNetworkRefused if reader == 1 => answer(self.refusal, "No".into()),
            Gone => answer(Some(404), "Not found".into()),
            Down => answer(self.refusal.map(|_| 502), "Bad gateway".into()),
            Noindex => page(format!("<meta name=robots content=noindex>{usual}")),
            Shell if is_victim => page("<div id=root></div><script src=app.js></script>".into()),
            Teaser if is_victim => page(format!("<p>{}", text(1, 12))),
            _ => page(usual),
        }
    }

    fn robots_txt(&self) -> RobotsAnswer {
        match (self.has(RobotsDown) || self.has(Down), self.has(Disallowed)) {
            (true, _) => RobotsAnswer::Unavailable("503".into()),
            (_, true) => RobotsAnswer::File(RobotsFile::parse(b"User-agent: *\nDisallow: /").into()),
            _ => RobotsAnswer::File(Arc::default()),
        }
    }
}

/// Reader 0 is the hub.
async fn read(site: &RefCell<Site>, task: &Task, reader: usize) -> Arc<Reading> {
    let target: TargetUrl = URL.parse().unwrap();
    let at = Timestamp(millis(site.borrow().start.elapsed()));
    let robots_txt = site.borrow().robots_txt();
    let mut identities: Vec<&Identity> = task.identities.iter().collect();
    identities.shuffle(&mut site.borrow_mut().random);
    let ask = |identity: &Identity| {
        let attempt = site.borrow_mut().serve(reader, &identity.id);
        let latency = site.borrow().latency;
        async move { (sleep(latency).await, attempt).1 }
    };
    let attempts = ask_everyone(&identities, ask).await;
    let id = if reader == 0 { PRIMARY.into() } else { format!("ind:{reader}") };
    let mut observation = Visit::new(task, at, identities, attempts).into_observation(&id, json!({}));
    if reader == 0 {
        let route = [target.url().clone()];
        let routes: Vec<_> =
            task.identities.iter().filter(|own| own.id != "browser").map(|own| (&*own.id, &route[..])).collect();
        observation.robots =
            Some(RobotsReport::new(&routes, &[(file_url(target.url()), robots_txt)].into(), &Mask::default()));
    }
    let mut reading = observation.to_reading(&target, &PAGES);
    reading.arrived_from.asn = Some(64496 + reader as u32);
    reading.into()
}

/// The day's events, each with its time, and when the fault lasted.
async fn live_a_day(story: Story, seed: u64) -> (Vec<(Duration, Event)>, std::ops::Range<Duration>) {
    let profile = Profile::built_in();
    let task = Task::new(String::new(), &URL.parse().unwrap(), profile.sha256(), profile.identities().to_vec());
    let site = RefCell::new(Site::new(story, seed, &task.identities));
    let random_part_of = |whole: Duration| whole.mul_f64(site.borrow_mut().random.random());
    let start = Instant::now();
    let mut due: Vec<Duration> =
        (0..2 + seed / 2 % 2).map(|reader| random_part_of(HOUR) * u32::from(reader > 0)).collect();
    let mut history = History::default();
    let mut latest = BTreeMap::new();
    let mut state = AlertState::default();
    let mut events = Vec::new();
    let url: TargetUrl = URL.parse().unwrap();
    let mut schedule = Schedule::default();

    while let Some((reader, &at)) = due.iter().enumerate().min_by_key(|(_, at)| **at).filter(|(_, at)| **at < DAY) {
        sleep_until(start + at).await;
        let reading = read(&site, &task, reader).await;
        let now = start.elapsed();
        due[reader] = now + HOUR;
        if reader == 0 {
            history.scans.push(reading.clone());
            history.scans.drain(..history.scans.len().saturating_sub(SCANS_CONSIDERED));
        }
        history
            .previous
            .extend(latest.insert(reader, reading).map(|previous| (previous.observer_id.clone(), previous)));

        let basis = Basis { profile_sha256: profile.sha256(), window: None, now: Timestamp(millis(now)) };
        let listed: Vec<Listed> =
            latest.values().map(|own| Listed::new(own.clone(), Status::Active, Credit::Trusted, &basis)).collect();
        let mut table = Table::new(task.identities.iter().map(|identity| &*identity.id), &listed);
        table.explain(&history);
        let facts = Facts { table: &table, history: &history, intent: &Intent::default(), watch: Watch::On };
        let diagnosed = problems::diagnose(&facts, &state);
        state = diagnosed.alert_state;
        if !diagnosed.events.is_empty() {
            assert_eq!(problems::diagnose(&facts, &state).events, [], "{story:?} {seed}: nothing is announced twice");
        }
        events.extend(diagnosed.events.into_iter().map(|event| (now, event)));

        if reader == 0 {
            let occasion = schedule.occasion(Timestamp(millis(at)));
            schedule = schedule.after(occasion, Outcome::Made(diagnosed.follow_up), &url, HOUR, basis.now);
            due[0] = schedule.due_at.since(Timestamp(0));
        }
        let unsettled = table.differences().filter(|row| row.cause.is_some_and(Cause::wants_control));
        let mut doubted: Vec<&str> = unsettled.flat_map(Row::dissent).map(|cell| cell.listed.id()).collect();
        let reports = diagnosed.diagnosis.problems.iter().filter(|problem| problem.standing == Standing::Unconfirmed);
        doubted.extend(reports.flat_map(|problem| &problem.observers).map(String::as_str).filter(|&id| id != PRIMARY));
        if let Some(control_at) = schedule.control_due_at(HOUR, basis.now).filter(|_| !doubted.is_empty()) {
            schedule.control_at = Some(control_at);
            due[0] = control_at.since(Timestamp(0));
            for reader in (1..due.len()).filter(|reader| doubted.contains(&&*format!("ind:{reader}"))) {
                due[reader] = due[reader].min(now + random_part_of(MINUTE));
            }
        }
    }
    let fault = site.borrow().fault.clone();
    (events, fault)
}

/// Lives 500 days, and gives the stories of those that went wrong: first with the even seeds, then with the odd ones.
async fn wrong_days(
    stories: &[Story],
    is_right: impl Fn(&[(Duration, Event)], std::ops::Range<Duration>) -> bool,
) -> [Vec<Story>; 2] {
    let mut wrong = [Vec::new(), Vec::new()];
    for seed in 0..500 {
        let story = stories[seed / 4 % stories.len()];
        let (events, fault) = live_a_day(story, seed as u64).await;
        if !is_right(&events, fault.clone()) {
            wrong[seed % 2].push(story);
            if seed % 2 == 0 {
                let events: Vec<_> = events.iter().map(|(at, event)| (at.as_secs(), &event.sentence)).collect();
                println!("{story:?} {seed} {fault:.0?}: {events:?}");
            }
        }
    }
    println!("wrong among 250 days used in tuning: {:?}\nwrong among 250 held out: {:?}", wrong[0], wrong[1]);
    wrong
}

#[tokio::test(start_paused = true)]
#[ignore = "lives through 500 days"]
async fn at_most_one_innocent_day_in_200_has_an_alarm() {
    let wrong = wrong_days(&INNOCENT, |events, _| events.iter().all(|(_, event)| event.starts.is_none())).await;
    assert!(wrong.concat().len() * 200 <= 500);
}

#[tokio::test(start_paused = true)]
#[ignore = "lives through 500 days"]
async fn a_fault_is_one_event_within_an_interval_and_one_when_it_is_mended() {
    /// The reading that comes after an interval still has to be confirmed.
    const TIME_TO_CONFIRM: Duration = Duration::from_secs(5 * 60);
    let wrong = wrong_days(&FAULTS, |events, fault| {
        let soon_after = |moment: Duration| moment..moment + HOUR + TIME_TO_CONFIRM;
        matches!(events, [(started, start), (ended, end)]
            if start.starts.is_some() && end.ends == start.starts
                && soon_after(fault.start).contains(started) && soon_after(fault.end).contains(ended))
    })
    .await;
    assert!(wrong.concat().len() * 100 <= 500);
}

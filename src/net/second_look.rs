//! Asks for a page as every identity, and then again for those that were refused.
//!
//! Our own burst of requests can set off a site's rate limit, which then refuses the identities that are asked last. So
//! a refusal only stands if it is repeated after a rest, and the control still gets the page straight after it. The
//! control is an identity that got the page before.

use std::{collections::VecDeque, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep};

use super::{Attempt, Step};
use crate::rules::protocol::{BROWSER, Identity};

const AT_ONCE: usize = 4;
pub(super) const FIRST_REST: Duration = Duration::from_secs(1);
pub(super) const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(10);
/// Refused requests may count towards the site's rate limit too, and get the next identity refused.
const PAUSE_AFTER_A_REFUSAL: Duration = Duration::from_millis(500);
/// No identity is asked for again later than this.
const TIME_ALLOWED: Duration = Duration::from_secs(30);
/// When nobody has got in at all, the site is given this many rests to recover.
const RESTS_WITHOUT_CONTROL: u32 = 2;

/// Gives each identity's last attempt, in the order of `identities`, which is also the order that they are asked in.
pub async fn ask_everyone<'a, F>(identities: &[&'a Identity], ask: impl Fn(&'a Identity) -> F) -> Vec<Attempt>
where
    F: Future<Output = Attempt>,
{
    let ask = |position: usize| ask(identities[position]);
    let attempts = first_pass(identities.len(), ask).await;
    let got_in = || (0..attempts.len()).filter(|&position| attempts[position].got_in());
    let control = got_in().find(|&position| identities[position].id == BROWSER).or_else(|| got_in().next());
    if control.is_none() && !attempts.iter().any(may_be_rate_limit) {
        return attempts;
    }
    let mut pending: Vec<usize> = (0..attempts.len()).filter(|&position| is_refused(&attempts[position])).collect();
    if control.is_none() {
        // The browser is the likeliest to get in.
        pending.sort_by_key(|&position| identities[position].id != BROWSER);
    }
    let mut look = SecondLook {
        pending: pending.into(),
        retry_after: attempts.iter().filter(|attempt| is_refused(attempt)).filter_map(Attempt::retry_after).max(),
        deadline: Instant::now() + TIME_ALLOWED,
        attempts,
        control,
        ask,
    };
    look.run().await;
    look.attempts
}

/// What the observer's own guard stopped says nothing of the site.
fn is_refused(attempt: &Attempt) -> bool {
    !attempt.got_in() && !attempt.failed_at(Step::Guard)
}

fn may_be_rate_limit(attempt: &Attempt) -> bool {
    matches!(attempt.record.status, Some(403 | 429 | 503)) || attempt.failed_at(Step::Read)
}

async fn first_pass<F: Future<Output = Attempt>>(count: usize, ask: impl Fn(usize) -> F) -> Vec<Attempt> {
    let mut attempts = vec![Attempt::default(); count];
    let mut waiting = (0..count).map(|position| {
        let attempt = ask(position);
        async move { (position, attempt.await) }
    });
    let mut running: FuturesUnordered<_> = waiting.by_ref().take(AT_ONCE).collect();
    let mut all_timed_out = true;
    while let Some((position, attempt)) = running.next().await {
        all_timed_out &= attempt.failed_at(Step::Timeout);
        attempts[position] = attempt;
        // When the first few all time out, the rest go together, or a silent server would take a minute to read.
        let room = match all_timed_out {
            true if running.is_empty() => count,
            true => 0,
            false => AT_ONCE.saturating_sub(running.len()),
        };
        running.extend(waiting.by_ref().take(room));
    }
    attempts
}

struct SecondLook<A> {
    ask: A,
    attempts: Vec<Attempt>,
    /// The positions of those that have not got in yet.
    pending: VecDeque<usize>,
    /// The position of the control: an identity that has got in.
    control: Option<usize>,
    /// The longest wait that the site has asked for since the last rest.
    retry_after: Option<Duration>,
    deadline: Instant,
}

/// What asking again, after one rest, has shown.
enum Round {
    /// Somebody got in, so the first refusal was a passing one, and the others may be too.
    SomeGotIn,
    /// They were refused again, while the control got in.
    Confirmed,
    /// The control was refused as well, or there is none.
    EverybodyRefused,
}

impl<F: Future<Output = Attempt>, A: Fn(usize) -> F> SecondLook<A> {
    async fn run(&mut self) {
        let mut fruitless_rests = 0;
        while !self.pending.is_empty() && (self.control.is_some() || fruitless_rests < RESTS_WITHOUT_CONTROL) {
            let asked_for = self.retry_after.take().unwrap_or_default().min(LONGEST_RETRY_AFTER);
            let rest = asked_for.max(FIRST_REST * 2_u32.pow(fruitless_rests));
            if Instant::now() + rest > self.deadline {
                break;
            }
            sleep(rest).await;
            match self.round().await {
                Round::SomeGotIn => {}
                Round::Confirmed => return,
                Round::EverybodyRefused => fruitless_rests += 1,
            }
        }
        let last = self.pending.back().map(|&position| &self.attempts[position]);
        let says_so = last.is_some_and(|last| last.record.status == Some(429) && last.retry_after().is_some());
        for &position in &self.pending {
            self.attempts[position].record.rate_limited = self.control.is_some() || says_so;
        }
    }

    async fn round(&mut self) -> Round {
        let mut some_got_in = false;
        let mut refused = 0;
        for _ in 0..self.pending.len() {
            if refused > 0 {
                if Instant::now() > self.deadline {
                    break;
                }
                sleep(PAUSE_AFTER_A_REFUSAL).await;
            }
            if self.ask_next().await {
                some_got_in = true;
                continue;
            }
            refused += 1;
            // We may have used up the site's rate again.
            if some_got_in {
                break;
            } else if refused == 1 && !self.control_gets_in().await {
                return Round::EverybodyRefused;
            }
        }
        match self.control {
            _ if some_got_in => Round::SomeGotIn,
            Some(control) if refused > 1 => self.close_round(control, refused).await,
            _ => Round::Confirmed,
        }
    }

    /// Checks that the control still gets in, after the last `refused` of the pending identities were refused.
    async fn close_round(&mut self, control: usize, refused: usize) -> Round {
        let closing = self.ask_as(control).await;
        if closing.got_in() {
            return Round::Confirmed;
        }
        // The control's refusal shows how the rate limit answers. Any other kind of refusal is a real block.
        let may_be_the_limit = |status| status == closing.record.status || matches!(status, Some(429 | 503));
        let mut asked = self.pending.split_off(self.pending.len().saturating_sub(refused));
        asked.retain(|&position| may_be_the_limit(self.attempts[position].record.status));
        self.pending.extend(asked);
        Round::EverybodyRefused
    }

    /// Asks again as the first of the pending, which goes to their end if it is refused. Says whether it got in.
    async fn ask_next(&mut self) -> bool {
        let Some(position) = self.pending.pop_front() else { return false };
        let mut attempt = self.ask_as(position).await;
        attempt.record.attempts = Some(self.attempts[position].record.attempts.unwrap_or(1) + 1);
        let got_in = attempt.got_in();
        if got_in {
            self.control.get_or_insert(position);
        } else if is_refused(&attempt) {
            self.pending.push_back(position);
        }
        self.attempts[position] = attempt;
        got_in
    }

    async fn control_gets_in(&mut self) -> bool {
        let Some(control) = self.control else { return false };
        self.ask_as(control).await.got_in()
    }

    async fn ask_as(&mut self, position: usize) -> Attempt {
        let attempt = (self.ask)(position).await;
        self.retry_after = self.retry_after.max(attempt.retry_after());
        attempt
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Visits a site as ten identities. `answer` gets the identity, the time, and how many requests came before.
    async fn visit(answer: impl Fn(&str, Duration, u32) -> (u16, Option<&'static str>)) -> (Vec<Attempt>, u32) {
        let identity = |number| Identity { id: format!("bot-{number}"), headers: Default::default() };
        let identities: Vec<Identity> = (0..10).map(identity).collect();
        let start = Instant::now();
        let requests = Cell::new(0);
        let ask = |identity: &Identity| {
            let (status, retry_after) = answer(&identity.id, start.elapsed(), requests.replace(requests.get() + 1));
            let mut attempt = Attempt::default();
            attempt.record.status = Some(status);
            attempt.record.headers.extend(retry_after.map(|wait| ("retry-after".into(), wait.into())));
            std::future::ready(attempt)
        };
        (ask_everyone(&identities.iter().collect::<Vec<_>>(), ask).await, requests.get())
    }

    fn limited(attempts: &[Attempt]) -> usize {
        attempts.iter().filter(|attempt| attempt.record.rate_limited).count()
    }

    #[tokio::test(start_paused = true)]
    async fn a_page_that_everybody_gets_or_that_is_gone_is_asked_for_once() {
        for status in [200, 404] {
            assert_eq!(visit(|_, _, _| (status, None)).await.1, 10);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_real_block_is_repeated_while_another_identity_gets_in() {
        let (attempts, requests) = visit(|id, _, _| (if id > "bot-6" { 403 } else { 200 }, None)).await;
        let counts: Vec<_> = attempts.iter().map(|attempt| attempt.record.attempts.unwrap_or(1)).collect();
        assert_eq!(counts, [1, 1, 1, 1, 1, 1, 1, 2, 2, 2]);
        assert_eq!((requests, limited(&attempts)), (15, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_site_that_refuses_everybody_after_the_burst_blocks_nobody() {
        let (attempts, requests) = visit(|_, _, before| (if before < 4 { 200 } else { 403 }, None)).await;
        assert_eq!((limited(&attempts), requests), (6, 18));
    }

    #[tokio::test(start_paused = true)]
    async fn real_blocks_are_told_from_a_limit_of_two_requests_a_second_before_them() {
        let last = Cell::new((2.0, Duration::ZERO));
        let (attempts, _) = visit(|id, time, _| {
            let (tokens, then) = last.get();
            let tokens = f64::min(2.0, tokens + 2.0 * (time - then).as_secs_f64());
            last.set((if tokens < 1.0 { tokens } else { tokens - 1.0 }, time));
            if tokens < 1.0 {
                return (429, None);
            }
            (if id > "bot-4" { 403 } else { 200 }, None)
        })
        .await;
        let statuses: Vec<u16> = attempts.iter().filter_map(|attempt| attempt.record.status).collect();
        assert_eq!((statuses, limited(&attempts)), ([[200; 5], [403; 5]].concat(), 0));
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_is_honoured_within_a_bound() {
        for (asked, honoured) in [("5", 5), ("86400", 10)] {
            let (attempts, _) = visit(|_, time, before| {
                assert!(before < 10 || time == Duration::from_secs(honoured));
                if (3..10).contains(&before) { (429, Some(asked)) } else { (200, None) }
            })
            .await;
            assert!(attempts.iter().all(Attempt::got_in));
        }
    }
}

//! Speculative decoding: a draft proposes the next tokens, and one step checks them all.
//!
//! Every position is sampled as it would be without a draft, and a proposal stays only if it is the
//! sampled token. So a draft decides how fast the text comes, and never what it is.
//!
//! A guess is proposed if the time that it is likely to save exceeds what its row adds to the step. The
//! chances and the times are both measured as the job runs.

mod draft;
mod lookup;
mod odds;
mod proposals;
mod step_times;

use std::time::Instant;

use sched::Pool;

pub use self::draft::Draft;
use self::draft::DraftModel;
pub(crate) use self::draft::DraftPlan;
use self::odds::Odds;
pub(crate) use self::proposals::{Guess, MOST_OPEN, Proposals};
use self::step_times::StepTimes;
use crate::Error;
use crate::engine::{Generation, Scheduler, Sequence};

/// For one sequence in one step. With its own token, that is one group of a product's rows.
const MOST_PROPOSALS: usize = 11;
/// A step that fills an idle pipeline still holds up the next by about this share of its time.
const FILLING_COST: f64 = 0.15;
/// While a draft model does not pay, this share of the time goes into seeing whether it would again.
const PROBING: f64 = 0.02;

pub(crate) struct Speculator<'a> {
    /// Without one, it looks its guesses up in the sequence.
    model: Option<DraftModel<'a>>,
    odds: Odds,
    /// Through the whole pipeline.
    times: StepTimes,
    /// The seconds that have been saved up for probing.
    allowance: f64,
}

/// The step that is being put together.
struct Bet {
    rows: usize,
    /// What it is expected to yield, and to take with its drafting.
    tokens: f64,
    seconds: f64,
}

impl<'a> Speculator<'a> {
    pub fn load(plan: DraftPlan<'a>, pool: &mut Pool) -> Result<Self, Error> {
        let (model, priors) = match plan {
            DraftPlan::Lookup => (None, lookup::PRIORS),
            DraftPlan::Model(plan) => (Some(DraftModel::load(*plan, pool)?), draft::PRIORS),
        };
        Ok(Self { model, odds: Odds::new(priors), times: StepTimes::default(), allowance: 0.0 })
    }

    /// Like [`Scheduler::advance`], with proposals.
    pub fn advance(
        &mut self,
        scheduler: &mut Scheduler,
        slots: &mut [Option<Generation>],
        pool: &mut Pool,
    ) -> Result<(), Error> {
        while scheduler.has_idle_group() {
            self.propose(scheduler, slots, pool)?;
            let start = Instant::now();
            let rows @ 1.. = scheduler.start_step(slots, pool)? else { break };
            // Only the first group's time is seen here, and the others take about as long.
            let seconds = start.elapsed().as_secs_f64() * scheduler.runner.plan.groups() as f64;
            self.times.record(rows, seconds);
            self.allowance += PROBING * seconds;
        }
        scheduler.finish_step(slots, pool)?;
        for (slot, generation) in running(slots) {
            for (guess, was_right) in
                generation.proposals.iter_mut().flat_map(Proposals::take_verdicts)
            {
                self.odds.record(guess.class, was_right);
                if was_right && !guess.is_proposed {
                    self.allowance += self.model.as_ref().map_or(0.0, |it| it.times.of(1));
                }
            }
            generation.take_right_len().into_iter().for_each(|len| scheduler.take_back(slot, len));
        }
        Ok(())
    }

    fn propose(
        &mut self,
        scheduler: &Scheduler,
        slots: &mut [Option<Generation>],
        pool: &mut Pool,
    ) -> Result<(), Error> {
        let rows = running(slots).map(|(slot, it)| scheduler.unscheduled(slot, it.tokens())).sum();
        // With nothing else to start, the step can follow up proposals that are still in flight.
        let (own_rows, worth) = if rows == 0 { (0, 1) } else { (1, rows) };
        let mut bet = Bet { rows, tokens: worth as f64, seconds: self.times.of(worth) };
        let vocabulary = scheduler.runner.plan.vocabulary();
        for (slot, generation) in running(slots) {
            if scheduler.unscheduled(slot, generation.tokens()) == own_rows {
                for _ in 0..MOST_PROPOSALS {
                    let Some(guess) = self.guess(generation, &mut bet, pool)? else { break };
                    if guess.token as usize >= vocabulary {
                        break;
                    }
                    generation.add_guess(guess);
                }
            }
        }
        Ok(())
    }

    fn guess(
        &mut self,
        generation: &mut Generation,
        bet: &mut Bet,
        pool: &mut Pool,
    ) -> Result<Option<Guess>, Error> {
        let Some(reached) = generation.proposals.as_ref().and_then(Proposals::chance_of_more)
        else {
            return Ok(None);
        };
        let Some((tokens, ahead, sampler)) = generation.basis_for_guess() else { return Ok(None) };
        let at_stake = reached * bet.seconds / bet.tokens;
        let row_cost = match bet.rows {
            0 => FILLING_COST * self.times.of(1),
            rows => self.times.of(rows + 1) - self.times.of(rows),
        };
        let found = match &mut self.model {
            None => lookup::guess(tokens),
            Some(model) => {
                let cost = model.times.of(1);
                if self.odds.mean(|chance| (chance * at_stake - row_cost).max(0.0)) <= cost {
                    let catching_up = model.times.of(model.lacks(tokens));
                    if ahead > 0 || at_stake <= cost + row_cost || self.allowance < catching_up {
                        return Ok(None);
                    }
                    self.allowance -= catching_up;
                }
                bet.seconds += cost;
                model.guess(
                    tokens,
                    tokens.len() - ahead,
                    |logits| sampler.foresee(logits, ahead),
                    pool,
                )?
            }
        };
        Ok(found.map(|(token, class)| {
            let chance = self.odds.of(class);
            let is_proposed = chance * at_stake > row_cost;
            if is_proposed {
                (bet.rows, bet.tokens) = (bet.rows + 1, bet.tokens + reached * chance);
                bet.seconds += row_cost;
            }
            Guess { token, class, chance, is_proposed }
        }))
    }
}

fn running<'s, 't>(
    slots: &'s mut [Option<Generation<'t>>],
) -> impl Iterator<Item = (usize, &'s mut Generation<'t>)> {
    slots.iter_mut().enumerate().filter_map(|(slot, it)| Some((slot, it.as_mut()?)))
}

//! How many workers an environment should have, and how many of them it gets where.

use std::collections::{BTreeMap, VecDeque};

pub type SiteId = u64;
pub type Shares = BTreeMap<SiteId, usize>;

pub const THIS_HOST: SiteId = 0;

/// Workers are added when they are busier than this, which also leaves one free to split work to.
const TARGET_LOAD: f64 = 0.7;
const SATURATED_LOAD: f64 = 0.9;
/// A need is fresh for this many samples. After that its workers go to any job that is busier.
const FRESH_SAMPLES: usize = 3;

/// Numbers of workers, in rising order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Demand {
    /// It gets these even if no slot is free, so that no job starves.
    pub fewest: usize,
    pub needed: usize,
    /// Needed not long ago. Those that it has are kept while nobody else wants their slots.
    pub worth_keeping: usize,
}

/// Turns regular samples of an environment's load into its demand.
pub struct Autoscaler {
    fewest: usize,
    most: usize,
    /// Newest first.
    needs: VecDeque<usize>,
    samples_kept: usize,
}

impl Autoscaler {
    pub fn new((fewest, at_first, most): (usize, usize, usize), samples_kept: usize) -> Self {
        Self { fewest, most, needs: [at_first].into(), samples_kept: samples_kept.max(1) }
    }

    /// `load` is the share of the time that the connected workers were busy.
    pub fn observe(&mut self, workers: usize, load: f64) {
        let need = if load >= SATURATED_LOAD {
            2 * workers
        } else {
            (workers as f64 * load / TARGET_LOAD).ceil() as usize
        };
        self.needs.push_front(need);
        self.needs.truncate(self.samples_kept);
    }

    pub fn demand(&self) -> Demand {
        let peak = |samples| {
            self.needs.iter().take(samples).max().copied().unwrap_or(0).clamp(self.fewest, self.most)
        };
        Demand { fewest: self.fewest, needed: peak(FRESH_SAMPLES), worth_keeping: peak(usize::MAX) }
    }
}

pub struct Claim {
    pub demand: Demand,
    /// Where its workers can run.
    pub sites: Vec<SiteId>,
    /// Beyond its fewest, a second worker on a site would gain nothing.
    pub one_per_site: bool,
    /// It gets workers only while the others leave a slot free.
    pub is_deferrable: bool,
    pub current: Shares,
}

/// Deals out slots one at a time in turns, which is max-min fair, and moves as few workers as it can.
pub fn divide(capacity: &Shares, claims: &[Claim]) -> Vec<Shares> {
    let free = capacity.iter().map(|(site, slots)| (*site, *slots as isize)).collect();
    let mut deal = Deal { claims, free, shares: vec![Shares::new(); claims.len()] };

    let (mut deferrable, urgent): (Vec<usize>, Vec<usize>) =
        (0..claims.len()).partition(|index| claims[*index].is_deferrable);
    deal.round(urgent.clone(), Round::Fewest);
    deal.round(urgent.clone(), Round::Needed);
    // One busy multi-core worker fills its site.
    let fills = |index: &usize, site| {
        claims[*index].one_per_site
            && claims[*index].demand.needed > 1
            && deal.shares[*index].contains_key(site)
    };
    let is_idle = |site| deal.free[site] > 0 && !urgent.iter().any(|index| fills(index, site));
    deferrable.retain(|index| claims[*index].sites.iter().any(is_idle));
    deal.round(deferrable.clone(), Round::Fewest);
    deal.round(deferrable, Round::Needed);
    deal.round(urgent, Round::WorthKeeping);
    deal.shares
}

#[derive(Clone, Copy)]
enum Round {
    Fewest,
    Needed,
    WorthKeeping,
}

struct Deal<'a> {
    claims: &'a [Claim],
    free: BTreeMap<SiteId, isize>,
    shares: Vec<Shares>,
}

impl Deal<'_> {
    fn round(&mut self, mut wanting: Vec<usize>, round: Round) {
        let (total, free) = (|share: &Shares| share.values().sum::<usize>(), &mut self.free);
        while let Some(&index) = wanting.iter().min_by_key(|index| total(&self.shares[**index])) {
            let (claim, share) = (&self.claims[index], &mut self.shares[index]);
            let count = |shares: &Shares, site: &SiteId| shares.get(site).copied().unwrap_or(0);
            let has_worker = |site: &SiteId| count(share, site) < count(&claim.current, site);
            let has_room = |site: &SiteId| free[site] > 0 && !(claim.one_per_site && count(share, site) > 0);
            let may_use = |site: &&SiteId| match round {
                Round::Fewest => total(share) < claim.demand.fewest,
                Round::Needed => total(share) < claim.demand.needed && has_room(site),
                Round::WorthKeeping => {
                    total(share) < claim.demand.worth_keeping && has_room(site) && has_worker(site)
                }
            };
            let preference =
                |site: &&SiteId| (!claim.is_deferrable || free[*site] > 0, has_worker(site), free[*site]);
            match claim.sites.iter().filter(may_use).max_by_key(preference) {
                Some(site) => {
                    *share.entry(*site).or_default() += 1;
                    free.entry(*site).and_modify(|free| *free -= 1);
                }
                None => wanting.retain(|other| *other != index),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(
        (fewest, needed, worth_keeping): (usize, usize, usize),
        sites: &[SiteId],
        current: &[(SiteId, usize)],
    ) -> Claim {
        let (demand, current) = (Demand { fewest, needed, worth_keeping }, current.iter().copied().collect());
        Claim { demand, sites: sites.into(), one_per_site: false, is_deferrable: false, current }
    }

    fn totals(slots: usize, claims: &[Claim]) -> Vec<usize> {
        divide(&[(THIS_HOST, slots)].into(), claims).iter().map(|share| share.values().sum()).collect()
    }

    #[test]
    fn busy_jobs_share_what_a_modest_one_leaves() {
        let claims =
            [claim((1, 99, 99), &[0], &[(0, 8)]), claim((1, 2, 2), &[0], &[]), claim((1, 99, 99), &[0], &[])];
        assert_eq!(totals(8, &claims), [3, 2, 3]);
    }

    #[test]
    fn a_deferrable_job_takes_only_what_the_others_do_not_need() {
        let deferrable = || Claim { is_deferrable: true, ..claim((1, 9, 9), &[0], &[(0, 4)]) };
        assert_eq!(totals(4, &[deferrable(), claim((1, 9, 9), &[0], &[])]), [0, 4]);
        assert_eq!(totals(4, &[deferrable(), claim((1, 1, 4), &[0], &[(0, 4)])]), [3, 1]);
        assert_eq!(
            totals(4, &[deferrable(), Claim { one_per_site: true, ..claim((1, 2, 2), &[0], &[]) }]),
            [0, 1]
        );
        assert_eq!(totals(1, &[deferrable(), deferrable()]), [1, 1]);
    }

    #[test]
    fn a_minimum_holds_without_free_slots() {
        assert_eq!(totals(2, &[claim((3, 3, 3), &[0], &[]), claim((1, 9, 9), &[0], &[])]), [3, 1]);
    }

    #[test]
    fn idle_workers_stay_only_while_nobody_needs_their_slots() {
        let idle = || claim((1, 1, 9), &[0], &[(0, 3)]);
        assert_eq!(totals(4, &[idle()]), [3]);
        assert_eq!(totals(4, &[idle(), claim((1, 9, 9), &[0], &[])]), [1, 3]);
    }

    #[test]
    fn workers_stay_where_they_are_and_only_where_they_can_run() {
        let shares = divide(
            &[(0, 8), (1, 1), (2, 4)].into(),
            &[claim((1, 2, 2), &[1, 2], &[(1, 1)]), claim((1, 1, 1), &[], &[])],
        );
        assert_eq!(shares, [[(1, 1), (2, 1)].into(), Shares::new()]);
    }

    #[test]
    fn demand_doubles_under_load_and_falls_back_when_idle() {
        let mut scaler = Autoscaler::new((2, 2, 6), 5);
        let mut after = |workers, load, samples| {
            (0..samples).for_each(|_| scaler.observe(workers, load));
            (scaler.demand().needed, scaler.demand().worth_keeping)
        };
        assert_eq!(
            [after(2, 1.0, 1), after(4, 1.0, 1), after(6, 0.3, 3), after(6, 0.0, 5)],
            [(4, 4), (6, 6), (3, 6), (2, 2)]
        );
    }
}

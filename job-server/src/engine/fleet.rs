//! The places where workers can run, shared fairly between all environments of all jobs.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::shares::{self, Claim, Demand, Shares, SiteId, THIS_HOST};
use crate::environments::{Environment, Launcher, fits};

/// A pool that has joined.
pub struct Site {
    pub name: String,
    pub slots: usize,
    /// Patterns for the container images that it stands in for.
    pub images: Vec<String>,
    pub launcher: Arc<dyn Launcher>,
}

/// Where some of an environment's workers belong.
#[derive(Clone)]
pub struct Placement {
    pub workers: usize,
    pub slots: usize,
    pub launcher: Arc<dyn Launcher>,
}

pub type Placements = BTreeMap<SiteId, Placement>;

struct Tenant {
    environment: Arc<Environment>,
    demand: Demand,
    placements: watch::Sender<Placements>,
}

#[derive(Default)]
struct State {
    sites: BTreeMap<SiteId, Site>,
    tenants: BTreeMap<u64, Tenant>,
    ids_issued: u64,
}

pub struct Fleet {
    local_slots: usize,
    state: Mutex<State>,
}

/// A site's or a tenant's place in the fleet, until it is dropped.
pub struct Membership {
    fleet: Arc<Fleet>,
    id: u64,
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.fleet.change(|state| {
            state.tenants.remove(&self.id);
            state.sites.remove(&self.id).inspect(|site| tracing::info!("The pool '{}' has left.", site.name));
        });
    }
}

impl Membership {
    pub fn set_demand(&self, demand: Demand) {
        self.fleet.change(|state| state.tenants.get_mut(&self.id).map(|tenant| tenant.demand = demand));
    }
}

impl Fleet {
    pub fn new(local_slots: usize) -> Self {
        Self { local_slots, state: Mutex::default() }
    }

    pub fn join(self: &Arc<Self>, site: Site) -> Membership {
        tracing::info!(
            "The pool '{}' has joined with {} slots, for {}.",
            site.name,
            site.slots,
            site.images.join(", ")
        );
        self.admit(|state, id| drop(state.sites.insert(id, site)))
    }

    pub fn rent(
        self: &Arc<Self>,
        environment: Arc<Environment>,
        demand: Demand,
    ) -> (Membership, watch::Receiver<Placements>) {
        let (placements, receiver) = watch::channel(Placements::new());
        (
            self.admit(|state, id| {
                drop(state.tenants.insert(id, Tenant { environment, demand, placements }))
            }),
            receiver,
        )
    }

    /// What the pools that have joined can run, for a job that none of them can.
    pub fn images(&self) -> Vec<String> {
        let images: std::collections::BTreeSet<_> =
            self.state.lock().sites.values().flat_map(|site| site.images.clone()).collect();
        images.into_iter().collect()
    }

    fn admit(self: &Arc<Self>, insert: impl FnOnce(&mut State, u64)) -> Membership {
        let id = self.change(|state| {
            state.ids_issued += 1;
            insert(state, state.ids_issued);
            state.ids_issued
        });
        Membership { fleet: self.clone(), id }
    }

    /// Applies a change, and shares the sites out anew.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let capacity: Shares = state
            .sites
            .iter()
            .map(|(id, site)| (*id, site.slots))
            .chain([(THIS_HOST, self.local_slots)])
            .collect();
        let launchers: Vec<_> =
            state.tenants.values().map(|tenant| launchers(&tenant.environment, &state.sites)).collect();
        let claims = state.tenants.values().zip(&launchers).map(|(tenant, launchers)| Claim {
            demand: tenant.demand,
            sites: launchers.keys().copied().collect(),
            is_deferrable: tenant.environment.is_deferrable,
            one_per_site: tenant.environment.is_multi_core,
            current: tenant
                .placements
                .borrow()
                .iter()
                .map(|(site, placement)| (*site, placement.workers))
                .collect(),
        });
        let shares = shares::divide(&capacity, &claims.collect::<Vec<_>>());
        for ((tenant, launchers), shares) in state.tenants.values().zip(launchers).zip(shares) {
            let place = |(site, workers): (SiteId, usize)| {
                let slots =
                    if tenant.environment.is_multi_core { capacity[&site].div_ceil(workers) } else { 1 };
                (site, Placement { workers, slots, launcher: launchers[&site].clone() })
            };
            tenant.placements.send_replace(shares.into_iter().map(place).collect());
        }
        result
    }
}

fn launchers(
    environment: &Environment,
    sites: &BTreeMap<SiteId, Site>,
) -> BTreeMap<SiteId, Arc<dyn Launcher>> {
    let serves = |site: &Site| {
        environment.image.as_ref().is_some_and(|image| site.images.iter().any(|pattern| fits(pattern, image)))
    };
    let pools = sites.iter().filter(|(_, site)| serves(site)).map(|(id, site)| (*id, site.launcher.clone()));
    pools.chain(environment.launcher.clone().map(|launcher| (THIS_HOST, launcher))).collect()
}

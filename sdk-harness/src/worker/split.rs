//! How far a bundle has got through its input, and where it will stop.

use std::sync::Arc;

use anyhow::Result;
use gantry_proto::fn_api::process_bundle_split_request::DesiredSplit;
use gantry_proto::fn_api::process_bundle_split_response::ChannelSplit;
use gantry_proto::fn_api::{BundleApplication, DelayedBundleApplication, ProcessBundleSplitResponse};

use crate::Progress;

/// The element that a splittable DoFn is working on, as other threads see it.
pub trait SplittableElement: Send + Sync {
    fn transform_id(&self) -> &str;
    fn progress(&self) -> Progress;
    /// Keeps this fraction of the remaining work. Returns the part that is kept, and the rest.
    fn split(&self, fraction: f64) -> Result<Option<(BundleApplication, DelayedBundleApplication)>>;
}

pub struct Cursor {
    started: i64,
    /// The index of the first element that belongs to another bundle.
    stop: i64,
    is_finished: bool,
    pub has_splittable_elements: bool,
    pub element: Option<Arc<dyn SplittableElement>>,
}

impl Default for Cursor {
    fn default() -> Self {
        Self { started: 0, stop: i64::MAX, is_finished: false, has_splittable_elements: false, element: None }
    }
}

impl Cursor {
    /// Whether the next element is still this bundle's.
    #[inline]
    pub fn start_element(&mut self) -> bool {
        let is_ours = self.started < self.stop;
        self.started += i64::from(is_ours);
        is_ours
    }

    pub fn finish(&mut self) {
        (self.stop, self.is_finished) = (self.started, true);
    }

    pub fn started(&self) -> i64 {
        self.started
    }

    pub fn read_index(&self) -> i64 {
        self.started - i64::from(!self.is_finished)
    }

    pub fn split(&mut self, source: String, desired: &DesiredSplit) -> Result<ProcessBundleSplitResponse> {
        let allowed = &desired.allowed_split_points;
        let is_allowed = |index| allowed.is_empty() || allowed.contains(&index);
        let channel = |last_primary_element, first_residual_element| {
            vec![ChannelSplit { transform_id: source, last_primary_element, first_residual_element }]
        };
        let left_of_current = match &self.element {
            Some(element) => element.progress().fraction_remaining(),
            None if self.started == 0 => 0.0,
            // The element may be about to start and never end, so the runner has to ask again.
            None if self.has_splittable_elements => return Ok(Default::default()),
            None => 0.5,
        };
        let unstarted = desired.estimated_input_elements.clamp(self.started, self.stop) - self.started;
        let keep = (left_of_current + unstarted as f64) * desired.fraction_of_remainder;

        if let Some(element) = &self.element
            && (keep < left_of_current || keep == 0.0)
            && is_allowed(self.started - 1)
            && is_allowed(self.started)
            && let Some((primary, residual)) =
                element.split(if keep == 0.0 { 0.0 } else { keep / left_of_current })?
        {
            self.stop = self.started;
            return Ok(ProcessBundleSplitResponse {
                primary_roots: vec![primary],
                residual_roots: vec![residual],
                channel_splits: channel(self.started - 2, self.started),
            });
        }

        let ideal = self.started.saturating_add((keep - left_of_current).round().max(0.0) as i64);
        let nearest =
            allowed.iter().filter(|index| **index >= self.started).min_by_key(|index| index.abs_diff(ideal));
        match if allowed.is_empty() { Some(ideal) } else { nearest.copied() } {
            Some(stop) if stop < self.stop => {
                self.stop = stop;
                Ok(ProcessBundleSplitResponse {
                    channel_splits: channel(stop - 1, stop),
                    ..Default::default()
                })
            }
            _ => Ok(Default::default()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Has `remaining` of its work left, and reports the fraction that it was asked to keep.
    struct Element {
        remaining: f64,
    }

    impl SplittableElement for Element {
        fn transform_id(&self) -> &str {
            "read"
        }

        fn progress(&self) -> Progress {
            Progress { done: 1.0 - self.remaining, remaining: self.remaining }
        }

        fn split(&self, fraction: f64) -> Result<Option<(BundleApplication, DelayedBundleApplication)>> {
            Ok(Some((
                BundleApplication { input_id: fraction.to_string(), ..Default::default() },
                Default::default(),
            )))
        }
    }

    fn split(
        cursor: &mut Cursor,
        fraction: f64,
        elements: i64,
        allowed: &[i64],
    ) -> Option<(i64, i64, String)> {
        let desired = DesiredSplit {
            fraction_of_remainder: fraction,
            estimated_input_elements: elements,
            allowed_split_points: allowed.into(),
        };
        let response = cursor.split("source".into(), &desired).unwrap();
        let kept = response.primary_roots.iter().map(|root| &*root.input_id).collect();
        response.channel_splits.first().map(|at| (at.last_primary_element, at.first_residual_element, kept))
    }

    #[test]
    fn a_bundle_stops_where_it_said_it_would() {
        let mut cursor = Cursor::default();
        assert_eq!(split(&mut cursor, 0.5, 16, &[]), Some((7, 8, String::new())));
        assert_eq!(split(&mut cursor, 0.5, 16, &[]), Some((3, 4, String::new())));
        assert_eq!((0..16).filter(|_| cursor.start_element()).count(), 4);
        assert_eq!(split(&mut cursor, 0.0, 16, &[]), None);
    }

    #[test]
    fn only_allowed_points_that_are_still_ahead_are_used() {
        let mut cursor = Cursor { started: 5, ..Default::default() };
        assert_eq!(split(&mut cursor, 0.1, 16, &[2, 4]), None);
        assert_eq!(split(&mut cursor, 0.1, 16, &[4, 12, 15]), Some((11, 12, String::new())));
    }

    #[test]
    fn the_current_element_is_split_when_the_share_ends_within_it() {
        let at_third = || Cursor {
            started: 3,
            element: Some(Arc::new(Element { remaining: 0.5 })),
            ..Default::default()
        };
        assert_eq!(split(&mut at_third(), 0.25, 4, &[]), Some((1, 3, "0.75".into())));
        assert_eq!(split(&mut at_third(), 0.0, 4, &[]), Some((1, 3, "0".into())));
        assert_eq!(split(&mut at_third(), 0.5, 13, &[]), Some((7, 8, String::new())));
    }

    #[test]
    fn a_finished_bundle_gives_nothing_away() {
        let mut cursor = Cursor { started: 3, ..Default::default() };
        cursor.finish();
        assert_eq!((split(&mut cursor, 0.0, 10, &[]), cursor.read_index()), (None, 3));
    }
}

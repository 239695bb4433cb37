//! A bundle's metrics and progress, as the runner wants them.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use gantry_coder::wire;
use gantry_proto::pipeline::MonitoringInfo;
use gantry_proto::urn::{metric, metric_type};
use parking_lot::Mutex;

use super::bundle::Bundle;
use crate::metrics::info;

pub fn report(bundle: &Bundle) -> Vec<MonitoringInfo> {
    let Some(stage) = bundle.stage.get() else { return Vec::new() };
    let mut report = bundle.metrics.report(|step| &stage.steps[step].id);
    for (collection, count) in &*bundle.element_counts.lock() {
        let count = count.load(Relaxed) as i64;
        report.push(info(
            metric::ELEMENT_COUNT,
            metric_type::SUM_INT64,
            &[("PCOLLECTION", collection)],
            &[count],
        ));
    }
    let cursor = bundle.cursor.lock();
    let source = [("PTRANSFORM", &*stage.source.transform_id)];
    report.push(info(
        metric::DATA_CHANNEL_READ_INDEX,
        metric_type::SUM_INT64,
        &source,
        &[cursor.read_index()],
    ));
    if let Some(element) = &cursor.element {
        let progress = element.progress();
        for (urn, work) in
            [(metric::WORK_COMPLETED, progress.done), (metric::WORK_REMAINING, progress.remaining)]
        {
            let mut payload = Vec::new();
            wire::put_count(&mut payload, 1);
            payload.extend(work.to_be_bytes());
            let labels = [("PTRANSFORM", element.transform_id())];
            report.push(MonitoringInfo {
                payload: payload.into(),
                ..info(urn, metric_type::PROGRESS, &labels, &[])
            });
        }
    }
    report
}

/// A URN and labels.
type Identity = (String, BTreeMap<String, String>);

/// Some runners read only payloads under short ids, and ask once what each id stands for.
#[derive(Default)]
pub struct ShortIds(Mutex<HashMap<Identity, (String, MonitoringInfo)>>);

impl ShortIds {
    pub fn shorten(&self, report: &[MonitoringInfo]) -> BTreeMap<String, Bytes> {
        let mut known = self.0.lock();
        let mut shorten = |info: &MonitoringInfo| {
            let next = known.len();
            let (id, _) = known.entry((info.urn.clone(), info.labels.clone())).or_insert_with(|| {
                (next.to_string(), MonitoringInfo { payload: Bytes::new(), ..info.clone() })
            });
            (id.clone(), info.payload.clone())
        };
        report.iter().map(&mut shorten).collect()
    }

    pub fn describe(&self, ids: Vec<String>) -> BTreeMap<String, MonitoringInfo> {
        let mut all: BTreeMap<_, _> = self.0.lock().values().cloned().collect();
        ids.iter().filter_map(|id| all.remove_entry(id)).collect()
    }
}

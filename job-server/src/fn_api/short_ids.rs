//! Java and Go report a metric under a short id, and describe each id once, when asked.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use gantry_core::Result;
use gantry_proto::fn_api::MonitoringInfosMetadataRequest;
use gantry_proto::fn_api::instruction_request::Request;
use gantry_proto::fn_api::instruction_response::Response;
use gantry_proto::pipeline::MonitoringInfo;

use super::Worker;

impl Worker {
    /// A report in full, whichever of its two forms the worker sent.
    pub async fn spell_out(
        self: &Arc<Self>,
        full: Vec<MonitoringInfo>,
        short: BTreeMap<String, Bytes>,
    ) -> Result<Vec<MonitoringInfo>> {
        if !full.is_empty() {
            return Ok(full);
        }
        let unknown: Vec<String> = {
            let known = self.metrics_by_short_id.lock();
            short.keys().filter(|id| !known.contains_key(*id)).cloned().collect()
        };
        if !unknown.is_empty() {
            let request = MonitoringInfosMetadataRequest { monitoring_info_id: unknown };
            if let Response::MonitoringInfos(answer) = self.call(Request::MonitoringInfos(request)).await? {
                self.metrics_by_short_id.lock().extend(answer.monitoring_info);
            }
        }
        let known = self.metrics_by_short_id.lock();
        let described = |(id, payload)| Some(MonitoringInfo { payload, ..known.get(&id)?.clone() });
        Ok(short.into_iter().filter_map(described).collect())
    }
}

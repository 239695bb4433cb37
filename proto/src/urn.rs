//! The URNs that Gantry acts on, by kind.

pub mod coder {
    pub const BOOL: &str = "beam:coder:bool:v1";
    pub const BYTES: &str = "beam:coder:bytes:v1";
    pub const CUSTOM_WINDOW: &str = "beam:coder:custom_window:v1";
    pub const DOUBLE: &str = "beam:coder:double:v1";
    pub const GLOBAL_WINDOW: &str = "beam:coder:global_window:v1";
    pub const INTERVAL_WINDOW: &str = "beam:coder:interval_window:v1";
    pub const ITERABLE: &str = "beam:coder:iterable:v1";
    pub const KV: &str = "beam:coder:kv:v1";
    pub const LENGTH_PREFIX: &str = "beam:coder:length_prefix:v1";
    pub const NULLABLE: &str = "beam:coder:nullable:v1";
    pub const PARAM_WINDOWED_VALUE: &str = "beam:coder:param_windowed_value:v1";
    pub const ROW: &str = "beam:coder:row:v1";
    pub const SCHEMA: &str = "beam:coder:schema:v1";
    pub const SHARDED_KEY: &str = "beam:coder:sharded_key:v1";
    pub const STATE_BACKED_ITERABLE: &str = "beam:coder:state_backed_iterable:v1";
    pub const STRING_UTF8: &str = "beam:coder:string_utf8:v1";
    pub const TIMER: &str = "beam:coder:timer:v1";
    pub const VARINT: &str = "beam:coder:varint:v1";
    pub const WINDOWED_VALUE: &str = "beam:coder:windowed_value:v1";
}

pub mod transform {
    pub const COMBINE_PER_KEY: &str = "beam:transform:combine_per_key:v1";
    pub const COMBINE_PER_KEY_CONVERT_TO_ACCUMULATORS: &str =
        "beam:transform:combine_per_key_convert_to_accumulators:v1";
    pub const COMBINE_PER_KEY_EXTRACT_OUTPUTS: &str = "beam:transform:combine_per_key_extract_outputs:v1";
    pub const COMBINE_PER_KEY_MERGE_ACCUMULATORS: &str =
        "beam:transform:combine_per_key_merge_accumulators:v1";
    pub const COMBINE_PER_KEY_PRECOMBINE: &str = "beam:transform:combine_per_key_precombine:v1";
    pub const FLATTEN: &str = "beam:transform:flatten:v1";
    pub const GROUP_BY_KEY: &str = "beam:transform:group_by_key:v1";
    pub const IMPULSE: &str = "beam:transform:impulse:v1";
    pub const MAP_WINDOWS: &str = "beam:transform:map_windows:v1";
    pub const MERGE_WINDOWS: &str = "beam:transform:merge_windows:v1";
    pub const PARDO: &str = "beam:transform:pardo:v1";
    pub const REDISTRIBUTE_ARBITRARILY: &str = "beam:transform:redistribute_arbitrarily:v1";
    pub const REDISTRIBUTE_BY_KEY: &str = "beam:transform:redistribute_by_key:v1";
    pub const RESHUFFLE: &str = "beam:transform:reshuffle:v1";
    pub const SDF_PAIR_WITH_RESTRICTION: &str = "beam:transform:sdf_pair_with_restriction:v1";
    pub const SDF_PROCESS_SIZED_ELEMENT_AND_RESTRICTIONS: &str =
        "beam:transform:sdf_process_sized_element_and_restrictions:v1";
    pub const SDF_SPLIT_AND_SIZE_RESTRICTIONS: &str = "beam:transform:sdf_split_and_size_restrictions:v1";
    pub const SDF_TRUNCATE_SIZED_RESTRICTIONS: &str = "beam:transform:sdf_truncate_sized_restrictions:v1";
    pub const TESTSTREAM: &str = "beam:transform:teststream:v1";
    pub const TO_STRING: &str = "beam:transform:to_string:v1";
    pub const WINDOW_INTO: &str = "beam:transform:window_into:v1";
}

pub mod port {
    pub const SINK: &str = "beam:runner:sink:v1";
    pub const SOURCE: &str = "beam:runner:source:v1";
}

pub mod window_fn {
    pub const FIXED_WINDOWS: &str = "beam:window_fn:fixed_windows:v1";
    pub const GLOBAL_WINDOWS: &str = "beam:window_fn:global_windows:v1";
    pub const SESSION_WINDOWS: &str = "beam:window_fn:session_windows:v1";
    pub const SLIDING_WINDOWS: &str = "beam:window_fn:sliding_windows:v1";
}

pub mod side_input {
    pub const ITERABLE: &str = "beam:side_input:iterable:v1";
    pub const MULTIMAP: &str = "beam:side_input:multimap:v1";
}

pub mod user_state {
    pub const BAG: &str = "beam:user_state:bag:v1";
    pub const MULTIMAP: &str = "beam:user_state:multimap:v1";
    pub const ORDERED_LIST: &str = "beam:user_state:ordered_list:v1";
}

pub mod requirement {
    pub const FINALIZATION: &str = "beam:requirement:pardo:finalization:v1";
    pub const ON_WINDOW_EXPIRATION: &str = "beam:requirement:pardo:on_window_expiration:v1";
    pub const SPLITTABLE_DOFN: &str = "beam:requirement:pardo:splittable_dofn:v1";
    pub const STABLE_INPUT: &str = "beam:requirement:pardo:stable_input:v1";
    pub const STATEFUL: &str = "beam:requirement:pardo:stateful:v1";
    pub const TIME_SORTED_INPUT: &str = "beam:requirement:pardo:time_sorted_input:v1";
}

pub mod environment {
    pub const ANYOF: &str = "beam:env:anyof:v1";
    pub const DOCKER: &str = "beam:env:docker:v1";
    pub const EXTERNAL: &str = "beam:env:external:v1";
    pub const PROCESS: &str = "beam:env:process:v1";
}

pub mod protocol {
    pub const CONTROL_REQUEST_ELEMENTS_EMBEDDING: &str =
        "beam:protocol:control_request_elements_embedding:v1";
    pub const CONTROL_RESPONSE_ELEMENTS_EMBEDDING: &str =
        "beam:protocol:control_response_elements_embedding:v1";
    pub const MONITORING_INFO_SHORT_IDS: &str = "beam:protocol:monitoring_info_short_ids:v1";
    pub const MULTI_CORE_BUNDLE_PROCESSING: &str = "beam:protocol:multi_core_bundle_processing:v1";
    pub const MULTIMAP_KEYS_VALUES_SIDE_INPUT: &str = "beam:protocol:multimap_keys_values_side_input:v1";
    pub const PROGRESS_REPORTING: &str = "beam:protocol:progress_reporting:v1";
    pub const WORKER_STATUS: &str = "beam:protocol:worker_status:v1";
}

pub mod artifact_type {
    pub const FILE: &str = "beam:artifact:type:file:v1";
    pub const URL: &str = "beam:artifact:type:url:v1";
}

pub mod artifact_role {
    pub const GO_WORKER_BINARY: &str = "beam:artifact:role:go_worker_binary:v1";
    pub const PIP_REQUIREMENTS_FILE: &str = "beam:artifact:role:pip_requirements_file:v1";
    pub const STAGING_TO: &str = "beam:artifact:role:staging_to:v1";
}

pub mod expansion {
    pub const SCHEMA_TRANSFORM: &str = "beam:expansion:payload:schematransform:v1";
}

pub mod logical_type {
    pub const DECIMAL: &str = "beam:logical_type:decimal:v1";
    pub const MILLIS_INSTANT: &str = "beam:logical_type:millis_instant:v1";
}

pub mod metric {
    pub const DATA_CHANNEL_READ_INDEX: &str = "beam:metric:data_channel:read_index:v1";
    pub const DISTRIBUTION_INT64: &str = "beam:metric:user:distribution_int64:v1";
    pub const ELEMENT_COUNT: &str = "beam:metric:element_count:v1";
    pub const EXECUTION_TIME_PREFIX: &str = "beam:metric:pardo_execution_time:";
    pub const USER_PREFIX: &str = "beam:metric:user:";
    pub const LATEST_INT64: &str = "beam:metric:user:latest_int64:v1";
    pub const WORK_COMPLETED: &str = "beam:metric:ptransform_progress:completed:v1";
    pub const WORK_REMAINING: &str = "beam:metric:ptransform_progress:remaining:v1";
    pub const SUM_INT64: &str = "beam:metric:user:sum_int64:v1";
}

pub mod metric_type {
    pub const BOTTOM_N_DOUBLE: &str = "beam:metrics:bottom_n_double:v1";
    pub const BOTTOM_N_INT64: &str = "beam:metrics:bottom_n_int64:v1";
    pub const BOUNDED_TRIE: &str = "beam:metrics:bounded_trie:v1";
    pub const DISTRIBUTION_DOUBLE: &str = "beam:metrics:distribution_double:v1";
    pub const DISTRIBUTION_INT64: &str = "beam:metrics:distribution_int64:v1";
    pub const HISTOGRAM_INT64: &str = "beam:metrics:histogram_int64:v1";
    pub const LATEST_DOUBLE: &str = "beam:metrics:latest_double:v1";
    pub const LATEST_INT64: &str = "beam:metrics:latest_int64:v1";
    pub const PROGRESS: &str = "beam:metrics:progress:v1";
    pub const SET_STRING: &str = "beam:metrics:set_string:v1";
    pub const SUM_DOUBLE: &str = "beam:metrics:sum_double:v1";
    pub const SUM_INT64: &str = "beam:metrics:sum_int64:v1";
    pub const TOP_N_DOUBLE: &str = "beam:metrics:top_n_double:v1";
    pub const TOP_N_INT64: &str = "beam:metrics:top_n_int64:v1";
}

//! Beam's own coder test vectors, read from the installed `apache-beam` wheel.

use std::process::Command;

use gantry_core::coder::{
    ElementCoder, Pane, Shape, TimerRecord, Window, WindowCoder, WindowRef, put_header, wire,
};
use gantry_proto::urn::coder;
use serde_json::{Value, json};

use crate::codec::{header, varints};
use crate::pipelines::{Builder, Windows, node};

const DUMP: &str = "
import importlib.metadata, json, yaml
path = importlib.metadata.distribution('apache-beam').locate_file('apache_beam/portability/api/standard_coders.yaml')
print(json.dumps([spec for spec in yaml.safe_load_all(path.read_bytes()) if spec]))
";

/// The spec, the encoded bytes and the value of each example.
fn vectors() -> Vec<(Value, Vec<u8>, Value)> {
    let python = std::env::var("GANTRY_TEST_PYTHON")
        .unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/../.venv/bin/python").into());
    let output =
        Command::new(python).args(["-c", DUMP]).output().expect("no Python with Beam; run `make test`");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let specs: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    let examples = |spec: &Value| {
        spec["examples"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(encoded, value)| (spec.clone(), latin1(encoded), value.clone()))
            .collect::<Vec<_>>()
    };
    specs.iter().flat_map(examples).collect()
}

fn latin1(text: &str) -> Vec<u8> {
    text.chars().map(|character| character as u8).collect()
}

fn define(builder: &mut Builder, id: &str, spec: &Value) {
    let components = spec["components"].as_array().cloned().unwrap_or_default();
    let ids: Vec<String> = (0..components.len()).map(|index| format!("{id}.{index}")).collect();
    ids.iter().zip(&components).for_each(|(id, component)| define(builder, id, component));
    builder.coder(id, spec["urn"].as_str().unwrap(), &ids.iter().map(String::as_str).collect::<Vec<_>>());
}

#[test]
fn the_planned_coder_finds_the_end_of_every_example() {
    let vectors = vectors();
    assert!(vectors.len() > 100);
    for (spec, encoded, _) in vectors {
        let mut builder = Builder::new();
        define(&mut builder, "tested", &spec["coder"]);
        // The outer context only ever appears behind a length prefix.
        builder.coder("outer", coder::LENGTH_PREFIX, &["tested"]);
        let is_outer = spec["nested"] == false;
        builder.map("Make", &["Impulse"], if is_outer { "outer" } else { "tested" }, Windows::Global);
        builder.map("Read", &["Impulse", "Make"], "pair", Windows::Global);
        let plan = builder.plan();
        let planned = &plan[node(&plan, "Make")].outputs[0].coder;

        let urn = spec["coder"]["urn"].as_str().unwrap();
        let opaque = [
            "beam:coder:row:v1",
            coder::TIMER,
            coder::WINDOWED_VALUE,
            coder::PARAM_WINDOWED_VALUE,
            coder::CUSTOM_WINDOW,
        ];
        let prefix =
            if is_outer || opaque.contains(&urn) { varints(&[encoded.len() as i64]) } else { Vec::new() };
        let element = [header(0, &[Window::global()]), prefix, encoded].concat();
        assert_eq!(planned.length_of(&element.repeat(2), 1).unwrap(), element.len(), "{urn}: {element:?}");
        assert!(planned.length_of(&element[..element.len() - 1], 1).is_err(), "{urn}: {element:?}");
    }
}

fn window_coder(spec: &Value) -> WindowCoder {
    if spec["coder"]["components"][1]["urn"] == coder::GLOBAL_WINDOW {
        WindowCoder::Global
    } else {
        WindowCoder::Interval
    }
}

fn window_json(window: &WindowRef) -> Value {
    window.owned().bounds().map_or(json!("global"), |(start, end)| json!({"end": end, "span": end - start}))
}

fn pane_json(pane: Pane) -> Value {
    let timing = ["EARLY", "ON_TIME", "LATE", "UNKNOWN"][pane.timing as usize];
    json!({"is_first": pane.is_first, "is_last": pane.is_last, "timing": timing, "index": pane.index, "on_time_index": pane.nonspeculative_index})
}

/// Decodes the header of a windowed value, and checks that it encodes back to the same bytes.
fn header_json(encoded: &[u8], window: WindowCoder, value: &Value) -> Value {
    let mut windows = Vec::new();
    let element = ElementCoder::new(window, Shape::Fixed(0)).read(&mut &*encoded, &mut windows).unwrap();
    if let [only] = element.windows {
        let mut again = Vec::new();
        put_header(&mut again, element.timestamp, only.encoded, &element.pane);
        assert_eq!(again, element.encoded);
    }
    let windows: Vec<_> = element.windows.iter().map(window_json).collect();
    json!({"value": value, "timestamp": element.timestamp, "pane": pane_json(element.pane), "windows": windows})
}

fn timer_json(encoded: &[u8], window: WindowCoder) -> Value {
    let (timer, mut again) =
        (TimerRecord::read(&Shape::Prefixed, window, &mut &*encoded).unwrap(), Vec::new());
    timer.put(&mut again);
    assert_eq!(again, encoded);
    let (key, tag, windows) = (
        str::from_utf8(&timer.key[1..]).unwrap(),
        str::from_utf8(timer.tag).unwrap(),
        timer.windows.iter().map(window_json),
    );
    let mut json = json!({"userKey": key, "dynamicTimerTag": tag, "windows": windows.collect::<Vec<_>>(), "clearBit": timer.setting.is_none()});
    if let Some(setting) = timer.setting {
        (json["fireTimestamp"], json["holdTimestamp"], json["pane"]) =
            (setting.fire.into(), setting.hold.into(), pane_json(setting.pane));
    }
    json
}

#[test]
fn what_the_runner_decodes_has_the_given_value_and_encodes_back() {
    let mut checked = 0;
    for (spec, encoded, value) in vectors() {
        let decoded = match spec["coder"]["urn"].as_str().unwrap() {
            coder::VARINT => {
                assert_eq!(varints(&[value.as_i64().unwrap()]), encoded);
                wire::varint(&mut &encoded[..]).unwrap().into()
            }
            coder::INTERVAL_WINDOW => {
                let (end, span) = (value["end"].as_i64().unwrap(), value["span"].as_i64().unwrap());
                assert_eq!(Window::interval(end - span, end).encoded(), encoded);
                window_json(&WindowCoder::Interval.read(&mut &encoded[..]).unwrap())
            }
            coder::CUSTOM_WINDOW => {
                let (end, inner) = encoded.split_at(8);
                let prefixed = [end, &[inner.len() as u8], inner].concat();
                let inner = WindowCoder::Interval.read(&mut &*inner).unwrap();
                assert_eq!(
                    WindowCoder::Custom.read(&mut &prefixed[..]).unwrap().max_timestamp,
                    inner.max_timestamp
                );
                json!({"window": window_json(&inner)})
            }
            coder::WINDOWED_VALUE => header_json(&encoded, window_coder(&spec), &value["value"]),
            coder::PARAM_WINDOWED_VALUE => header_json(
                &latin1(spec["coder"]["payload"].as_str().unwrap()),
                window_coder(&spec),
                &value["value"],
            ),
            coder::TIMER => timer_json(&encoded, window_coder(&spec)),
            _ => continue,
        };
        assert_eq!(decoded, value);
        checked += 1;
    }
    assert!(checked >= 20);
}

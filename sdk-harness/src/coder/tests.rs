use std::collections::BTreeMap;
use std::fmt::Debug;
use std::net::IpAddr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Coder, Data, Pending};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Colour {
    Red,
    Green,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Figure {
    Dot,
    Line,
    Circle { radius: f64 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Point {
    x: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Record {
    small: i8,
    medium: u16,
    large: u64,
    ratio: f32,
    blob: Bytes,
    colour: Colour,
    points: Vec<Option<Point>>,
    counts: BTreeMap<String, i64>,
    origin: Option<Point>,
    is_last: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Tree {
    children: Vec<Tree>,
}

fn record(random: &mut fastrand::Rng) -> Record {
    let text =
        |random: &mut fastrand::Rng| (0..random.usize(..80)).map(|_| random.char(..)).collect::<String>();
    let point = |random: &mut fastrand::Rng| {
        random.bool().then(|| Point { x: random.i32(..), label: random.bool().then(|| text(random)) })
    };
    Record {
        small: random.i8(..),
        medium: random.u16(..),
        large: random.u64(..),
        ratio: random.f32(),
        blob: text(random).into(),
        colour: if random.bool() { Colour::Red } else { Colour::Green },
        points: (0..random.usize(..4)).map(|_| point(random)).collect(),
        counts: (0..random.usize(..3)).map(|_| (text(random), random.i64(..))).collect(),
        origin: point(random),
        is_last: random.bool().then(|| random.bool()),
    }
}

/// The coder as a worker gets it back from a runner.
fn through_proto(coder: &Coder) -> Coder {
    let mut coders = BTreeMap::new();
    let mut add = |proto| {
        let id = coders.len().to_string();
        coders.insert(id.clone(), proto);
        id
    };
    Coder::from_proto(&coder.to_proto(&mut add).unwrap(), &coders).unwrap()
}

fn assert_survives<T: Data + Debug + PartialEq>(value: T) {
    for coder in [Coder::of::<T>(), Coder::Prefixed(Box::new(Coder::of::<T>()))].iter().map(through_proto) {
        let encoded = [coder.to_bytes(&value).unwrap(), b"rest".into()].concat();
        let input = &mut &encoded[..];
        assert_eq!((coder.decode::<T>(input).unwrap(), *input), (value.clone(), &b"rest"[..]));
    }
}

#[test]
fn types_get_standard_coders_as_far_as_they_can() {
    let opaque = || Coder::Prefixed(Box::new(Coder::MessagePack));
    assert_eq!(Coder::of::<(String, Vec<u8>)>(), Coder::pair(Coder::String, Coder::iterable(Coder::Int64)));
    assert_eq!(Coder::of::<(Colour, Figure)>(), Coder::pair(Coder::String, opaque()));
    assert_eq!(Coder::of::<(Figure, Colour)>(), Coder::pair(opaque(), opaque()));
    assert_eq!(Coder::of::<Vec<Tree>>(), Coder::iterable(opaque()));
    assert_eq!(Coder::of::<(i64, i64, i64)>(), opaque());
    assert!(matches!(Coder::of::<Record>(), Coder::Row(fields) if fields.len() == 10));
}

#[test]
fn a_struct_that_is_no_row_says_which_field_is_why() {
    #[derive(Deserialize)]
    struct Drawing {
        _figures: Vec<Figure>,
    }
    let error = format!("{:#}", Coder::schema_of::<Drawing>().unwrap_err());
    assert!(
        error.ends_with("Drawing cannot be a row: field `_figures`: Beam's schemas have no such type"),
        "{error}"
    );
}

#[test]
fn values_survive_with_and_without_a_length_prefix() {
    let mut random = fastrand::Rng::with_seed(1);
    (0..200).for_each(|_| assert_survives((random.i64(..), record(&mut random))));
    assert_survives(("key".to_owned(), Some("x".repeat(300))));
    assert_survives((Figure::Circle { radius: 1.5 }, vec![Figure::Dot, Figure::Line]));
    assert_survives((IpAddr::from([127, 0, 0, 1]), u64::MAX));
    assert_survives(Tree { children: vec![Tree { children: Vec::new() }] });
    assert_survives((Some(None::<bool>), serde_json::json!({"any": [1, null, "thing"]})));
    assert_survives(((), i128::MIN));
}

#[test]
fn values_are_read_whole_wherever_chunks_end() {
    let (mut random, coder) = (fastrand::Rng::with_seed(2), Coder::of::<Record>());
    let records: Vec<_> = (0..20).map(|_| record(&mut random)).collect();
    let encoded: Vec<u8> = records.iter().flat_map(|record| coder.to_bytes(record).unwrap()).collect();
    for size in [1, 7, 1000] {
        let (mut pending, mut read) = (Pending::default(), Vec::<Record>::new());
        for chunk in encoded.chunks(size) {
            pending.extend(Bytes::copy_from_slice(chunk));
            read.extend(std::iter::from_fn(|| pending.next(|input| coder.decode(input)).unwrap()));
        }
        pending.finish().unwrap();
        assert_eq!(read, records);
    }
}

#[test]
fn damaged_bytes_give_errors_and_no_panics() {
    let (mut random, coder) = (fastrand::Rng::with_seed(3), Coder::of::<Record>());
    let is_refused = |_: &i32| {
        let mut encoded = coder.to_bytes(&record(&mut random)).unwrap();
        let at = random.usize(..encoded.len());
        assert!(coder.decode::<Record>(&mut &encoded[..at]).is_err());
        encoded[at] = random.u8(..);
        coder.decode::<Record>(&mut &encoded[..]).is_err()
    };
    assert!((0..1000).filter(is_refused).count() > 100);
}

#[test]
fn rows_are_read_by_name_and_a_misfit_is_found_without_data() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Part {
        colour: String,
        small: i64,
        absent: Option<f64>,
    }
    #[derive(Deserialize)]
    struct Wrong {
        #[serde(rename = "colour")]
        _colour: bool,
    }
    let (record, coder) = (record(&mut fastrand::Rng::with_seed(4)), Coder::of::<Record>());
    let part: Part = coder.decode(&mut &coder.to_bytes(&record).unwrap()[..]).unwrap();
    assert_eq!(
        part,
        Part { colour: format!("{:?}", record.colour), small: record.small.into(), absent: None }
    );

    coder.check_fits::<Part>().unwrap();
    coder.check_fits::<Record>().unwrap();
    let reason = |outcome: anyhow::Result<()>| outcome.unwrap_err().to_string();
    assert!(reason(coder.check_fits::<Point>()).ends_with("field `x` is missing"));
    assert!(
        reason(coder.check_fits::<Wrong>())
            .ends_with("field `colour`: expected a boolean, but found a string")
    );
}

#[test]
fn a_row_without_a_header_is_refused_by_name() {
    let mut schema = Coder::schema_of::<Point>().unwrap();
    let name = "beam:option:row:static_encoding";
    schema.options.push(gantry_proto::pipeline::Option { name: name.into(), ..Default::default() });
    let error = Coder::from_schema(&schema).decode::<Point>(&mut &[2, 0, 1, 1][..]).unwrap_err();
    assert!(error.to_string().contains(name), "{error}");
}

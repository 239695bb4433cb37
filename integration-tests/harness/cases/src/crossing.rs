//! Transforms for other SDKs to call, and a pipeline that calls theirs.

use std::collections::BTreeMap;

use anyhow::Result;
use gantry_sdk::{Bytes, Call, External, Pipeline, SchemaTransform, Sum};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Inner {
    number: i64,
    note: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Everything {
    flag: bool,
    tiny: i8,
    short: i16,
    int: i32,
    long: i64,
    single: f32,
    double: f64,
    text: String,
    blob: Bytes,
    maybe: Option<i32>,
    list: Vec<Option<String>>,
    map: BTreeMap<String, Inner>,
    inner: Option<Inner>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Case {
    Upper,
    Lower,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Revise {
    case: Case,
    suffix: Option<String>,
}

impl SchemaTransform for Revise {
    const IDENTIFIER: &str = "cases:revise:v1";
    const DESCRIPTION: &str = "Changes the text of each row, and divides the rows by their flag.";
    const OUTPUTS: &[&str] = &["flagged", "others"];

    fn expand(self, call: &mut Call) -> Result<()> {
        let rows = call.input::<Everything>("input")?.map(move |row| {
            let text = match self.case {
                Case::Upper => row.text.to_ascii_uppercase(),
                Case::Lower => row.text.to_ascii_lowercase(),
            };
            Everything { text: text + self.suffix.as_deref().unwrap_or(""), ..row }
        });
        call.output("flagged", rows.filter(|row| row.flag))?;
        call.output("others", rows.filter(|row| !row.flag))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    item: String,
    quantity: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Total {
    factor: i64,
}

impl SchemaTransform for Total {
    const IDENTIFIER: &str = "cases:total:v1";
    const DESCRIPTION: &str = "Adds up the quantities of each item, in each window.";

    fn expand(self, call: &mut Call) -> Result<()> {
        let orders =
            call.input::<Order>("input")?.map(move |order| (order.item, order.quantity * self.factor));
        call.output(
            "output",
            orders.combine_per_key(Sum::new()).map(|(item, quantity)| Order { item, quantity }),
        )
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Invoice;

impl SchemaTransform for Invoice {
    const IDENTIFIER: &str = "cases:invoice:v1";
    const DESCRIPTION: &str = "Prices each order. The prices are plain pairs.";
    const INPUTS: &[&str] = &["orders", "prices"];

    fn expand(self, call: &mut Call) -> Result<()> {
        let prices = call.input::<(String, f64)>("prices")?.as_map();
        let amounts = call
            .input::<Order>("orders")?
            .map_with(&prices, |order, prices| prices[&order.item] * order.quantity as f64);
        call.output("output", amounts)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Sql {
    query: String,
}

/// Takes the address of a service, and the name of a transform there that can do what [`Total`] does.
pub fn calls_external(pipeline: &Pipeline, values: &[String]) -> Result<()> {
    let order = |(item, quantity): (&str, i64)| Order { item: item.into(), quantity };
    let orders = pipeline.create([("tea", 1), ("tea", 2), ("jam", 4)].map(order));
    let query = "SELECT SUM(quantity) * 10 AS quantity, item FROM PCOLLECTION GROUP BY item".into();
    let external = match values[1].as_str() {
        name @ Total::IDENTIFIER => External::schema_transform(name, &Total { factor: 10 })?,
        name @ "beam:external:java:sql:v1" => External::new(name, &Sql { query })?,
        name => External::new(name, &Total { factor: 10 })?,
    };
    let totals =
        external.input("PCOLLECTION", &orders).expand(pipeline, &values[0])?.only_output::<Order>()?;
    totals.assert_unordered_eq([("tea", 30), ("jam", 40)].map(order));
    Ok(())
}

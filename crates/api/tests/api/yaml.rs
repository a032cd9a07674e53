use std::collections::BTreeMap;

use careen_api::yaml;
use proptest::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

fn read(text: &str) -> Value {
    yaml::from_str(text).unwrap()
}

#[test]
fn scalars_mean_what_they_mean_to_go() {
    assert_eq!(
        read(
            "[yes, Off, n, yEs, ~, 0644, 0o17, 0x1F, -0b11, 1_000, 089, 1e3, 1.30, .5, 1:30, 2001-02-03, '1', !!str 1]"
        ),
        json!([
            true,
            false,
            false,
            "yEs",
            null,
            420,
            15,
            31,
            -3,
            1000,
            89,
            1000,
            1.3,
            0.5,
            "1:30",
            "2001-02-03",
            "1",
            "1"
        ])
    );
}

#[test]
fn tags_say_what_a_scalar_is() {
    assert_eq!(read("[!!int '7', !!str yes, !!binary YQ==]"), json!([7, "yes", "a"]));
}

#[test]
fn a_string_field_keeps_its_text() {
    let tags: BTreeMap<String, Option<String>> = yaml::from_str("{a: 1.30, b: no, c: 007, d: null}").unwrap();
    assert_eq!(json!(tags), json!({"a": "1.30", "b": "no", "c": "007", "d": null}));
}

#[test]
fn null_is_an_empty_list_and_errors_have_lines() {
    #[derive(Debug, Deserialize)]
    struct Ports {
        ports: Vec<u16>,
    }
    assert!(yaml::from_str::<Ports>("ports: null").unwrap().ports.is_empty());
    let error = yaml::from_str::<Ports>("ports:\n- 1\n- x").unwrap_err();
    assert_eq!(error.to_string(), "line 3, column 3: invalid type: string \"x\", expected u16");
}

#[test]
fn own_keys_and_earlier_merges_hold() {
    let merged = read("a: &a {p: 1, q: 1}\nb: &b {q: 2, r: 2}\nc: {p: 3, <<: [*a, *b]}");
    assert_eq!(merged["c"], json!({"p": 3, "q": 1, "r": 2}));
}

#[test]
fn empty_documents_are_left_out() {
    assert_eq!(yaml::documents("---\n# a\n---\na: 1\n---\n---\n- b\n").unwrap(), [json!({"a": 1}), json!(["b"])]);
}

#[test]
fn writes_as_kubectl_does() {
    let value = json!({
        "text": "one\n\ntwo\n", "list": [{"b": [], "a": {}}, ["--flag=a:b"]],
        "quoted": ["", "on", "1.30", "12:30", "a: b", "*", "\u{1b}"], "plain": ["10.0.0.1:6443", "0%", "v1.34.3"],
    });
    insta::assert_snapshot!(yaml::to_string(&value).unwrap());
}

#[test]
fn limits_are_named() {
    let error = |text: String| yaml::documents(&text).unwrap_err().message;
    assert!(yaml::documents(&("[".repeat(128) + &"]".repeat(128))).is_ok());
    for deep in ["[".repeat(129) + &"]".repeat(129), "[".repeat(100_000), "- ".repeat(100_000)] {
        assert_eq!(error(deep), "nested deeper than the limit of 128 levels");
    }
    let chain = |width: usize, length: usize| -> String {
        let link = |n: usize| format!("- &a{} [{}]\n", n + 1, vec![format!("*a{n}"); width].join(", "));
        "- &a0 x\n".to_owned() + &(0..length).map(link).collect::<String>()
    };
    assert_eq!(error(chain(1, 200)), "nested deeper than the limit of 128 levels");
    assert_eq!(error(chain(9, 30)), "aliases expand past the limit of 100000 values or 4 MiB");
    assert!(error(format!("- &a {}\n{}", "x".repeat(1 << 20), "- *a\n".repeat(5))).contains("4 MiB"));
    assert_eq!(error("&a [*a]".into()), "an alias cannot contain itself");
}

fn any_value() -> impl Strategy<Value = Value> {
    let text = || {
        prop_oneof![".{0,12}", "[-?:#&*!|>'\"%@`.,_<=~ \n\t\r\\\\0-9yNex\\[\\]{}]{0,6}", "[a \n#:-]{0,9}", "k{1100}"]
    };
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<i32>().prop_map(|n| json!(f64::from(n) + 0.25)),
        text().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 40, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..crate::seeded() })]

    #[test]
    fn what_is_written_reads_back(value in any_value()) {
        prop_assert_eq!(read(&yaml::to_string(&value).unwrap()), value);
    }
}

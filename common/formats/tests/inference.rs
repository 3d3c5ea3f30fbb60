//! Contracts proposed from a sample.

use citypro_formats::infer_contract;
use citypro_model::Contract;
use citypro_model::contract::FieldType::{self, Bool, Float, Int, Point, Text, Timestamp};

use crate::support::{file, read};

/// By way of its TOML, as a person would use it.
fn infer(sample: &str) -> Contract {
    let inferred = infer_contract(file(sample).path(), None).expect("a readable sample");
    Contract::parse(&inferred.to_toml()).expect("a valid contract")
}

fn types(contract: &Contract) -> Vec<(&str, FieldType)> {
    contract.fields.iter().map(|field| (field.name.as_str(), field.kind)).collect()
}

#[test]
fn a_sample_gives_types_time_position_and_key() {
    let contract = infer(
        "ID,Call Date,Received DtTm,1st Unit,Urgent,Latitude,Longitude\n\
         1,2024-03-14,2024-03-14 10:02,E1,true,33.89,35.5\n2,2024-03-14,2024-03-14 10:03,E2,false,33.9,35.51\n",
    );
    let expected = [
        ("id", Int),
        ("call_date", Timestamp),
        ("received_dttm", Timestamp),
        ("n1st_unit", Text),
        ("urgent", Bool),
        ("latitude", Float),
        ("longitude", Float),
        ("location", Point),
    ];
    assert_eq!(types(&contract), expected);
    assert_eq!((contract.time.as_deref(), &contract.key[..]), (Some("received_dttm"), &["id".to_owned()][..]));
}

#[test]
fn digits_that_label_something_stay_text() {
    let contract = infer("a,b,calling_num,c,call_id\n03123456,+9613123456,70111222,123456789012345678901,17.10\n");
    assert!(contract.fields.iter().all(|field| field.kind == Text), "{:?}", types(&contract));
}

#[test]
fn what_the_sample_settles_still_holds_for_a_single_live_row() {
    let contract = infer("at;visitors;price\n25/12/2024 10:00;12.000;0,5\n26/12/2024 10:00;3;1,25\n");
    let rows = read(&contract, "at;visitors;price\n01/02/2025 10:00;1.234;2\n").rows;
    assert_eq!(rows, [r#"{"at":"2025-02-01T10:00:00Z","visitors":1234,"price":2.0}"#]);
}

#[test]
fn a_time_is_found_however_it_is_spread_over_columns() {
    for sample in [
        "fecha,hora\n14/03/2024,10:00:00\n",
        "Date,Time (24hr)\n14-Mar-24,1000\n15-Mar-24,35\n",
        "Any,Mes_any,Dia_mes,Hora_dia\n2024,3,14,10\n",
        "unit,timestamp\nE1,1710410400000\n",
        "unit,timestamp\nE1,1710410400000000\n",
        "unit,timestamp\nE1,1710410400000000000\n",
        "unit,at\nE1,14/03/2567 10:00\n",
        "date,time\n1402/12/24,10:00\n",
        "unit,received_at\nE1,45365.41666667\n",
        "E1,2024-03-14 10:00:00\n",
    ] {
        let contract = infer(sample);
        let row: serde_json::Value = serde_json::from_str(&read(&contract, sample).rows[0]).unwrap();
        assert_eq!(row[contract.time.unwrap()], "2024-03-14T10:00:00Z", "{sample}");
    }
}

#[test]
fn keys_that_only_later_objects_have_are_found() {
    let contract = infer("{\"a\": 1}\n{\"a\": 2.5, \"unit\": {\"name\": \"E1\"}}\n");
    assert_eq!(types(&contract), [("a", Float), ("unit_name", Text)]);
}

#[test]
fn one_junk_cell_does_not_cost_the_time_of_day() {
    for (header, good, junk) in [
        ("date,time", "14/03/2024,10:00", "14/03/2024,??"),
        ("date,time", "14/03/2024,10:00", "14/03/2024,"),
        ("date,time", "14-Mar-24,1000", "14-Mar-24,9999"),
        ("year,month,day,hour", "2024,3,14,10", "2024,3,14,unknown"),
        ("unit,timestamp", "E1,1710410400", "E1,0"),
        ("unit,at", "E1,2024-03-14 10:00", "E1,pending"),
    ] {
        for rows in [9, 300] {
            let sample = format!("{header}\n{}{junk}\n", format!("{good}\n").repeat(rows));
            let contract = infer(&sample);
            let row: serde_json::Value = serde_json::from_str(&read(&contract, &sample).rows[0]).unwrap();
            assert_eq!(row[contract.time.unwrap()], "2024-03-14T10:00:00Z", "{junk}");
        }
    }
}

#[test]
fn one_junk_coordinate_costs_only_its_own_position() {
    for junk in ["-300150", "unknown"] {
        let sample = format!("lat,lon\n{}{junk},-51.25\n", "-30.01,-51.21\n".repeat(9));
        let rows = read(&infer(&sample), &sample).rows;
        assert!(rows[0].contains("[-51.21,-30.01]") && rows[9].contains(r#""location":null"#), "{rows:?}");
    }
}

#[test]
fn a_spreadsheets_day_number_is_joined_to_its_clock_and_an_id_loses_its_point() {
    let rows = crate::support::inferred("id,date,time\n17.0,45365,10:02:03\n18.0,45366,9:30 PM\n");
    assert_eq!([&rows[0]["occurred_at"], &rows[1]["occurred_at"]], ["2024-03-14T10:02:03Z", "2024-03-15T21:30:00Z"]);
    assert_eq!(rows[0]["id"], 17);
}

//! A table's types are fixed when it is made, and its digits are text that can be used as numbers.

use citypro_testing::{Api, settles_at};
use serde_json::{Value, json};

use super::{Town, current_alerts, now_millis};
use crate::process::{citypro, outcome};

/// The status and the reply.
pub async fn upload(api: &Api, route: &str, csv: &str) -> (u16, String) {
    let reply = api.request("PUT", &format!("tables/{route}")).body(csv.to_owned()).send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

fn call(id: i64, zone: &str, level: i64) -> String {
    json!({ "id": id, "at": now_millis(), "zone": zone, "level": level }).to_string()
}

#[tokio::test]
async fn a_list_of_digits_gains_letters_and_fractions_and_its_rule_keeps_its_count() {
    let town = Town::new();
    town.write("watched.csv", "code,least\n1001,5\n1002,7\n");
    town.append("[[tables]]\nname = 'watched'\nfile = 'watched.csv'");
    let sql = "SELECT id, code, COUNT(*) OVER (ORDER BY at ROWS BETWEEN 99 PRECEDING AND CURRENT ROW) AS seen
               FROM calls JOIN watched ON zone = code AND level > least";
    town.add_rule("counted", sql, "");
    let (up, api) = town.start().await;
    let seen = async || {
        // A later row closes the frame, whatever the feed's lateness.
        up.post_rows("calls", call(0, "", 0)).await;
        let mut data =
            Vec::from_iter(current_alerts(&api, "counted").await.into_iter().map(|mut alert| alert["data"].take()));
        data.sort_by_key(|row| row["seen"].as_i64());
        Value::from_iter(data.iter().map(|row| json!([row["id"], row["code"], row["seen"]])))
    };
    up.post_rows("calls", [call(1, "1001", 10), call(2, "01001", 10)].join("\n")).await;
    settles_at(json!([[1, "1001", 1]]), seen).await;
    assert_eq!(api.query("SELECT code FROM watched WHERE code = '1001'").await, json!([["1001"]]));
    assert_eq!(api.query("SELECT SUM(least), MAX(least * 2) FROM watched").await, json!([[12, 14]]));

    assert_eq!(upload(&api, "watched", "least;code;note\n5;1001.0;\n7,5;A17;new\n7;0042;\n").await.0, 204);
    let later = [call(3, "A17", 7), call(4, "A17", 8), call(5, "42", 10), call(6, "0042", 10), call(7, "1001", 6)];
    up.post_rows("calls", later.join("\n")).await;
    settles_at(json!([[1, "1001", 1], [4, "A17", 2], [6, "0042", 3], [7, "1001", 4]]), seen).await;
    assert_eq!(api.get("rules/counted").await["version"], 1);
}

#[tokio::test]
async fn a_value_that_does_not_fit_is_refused_until_the_type_is_changed_on_purpose() {
    let town = Town::new();
    let (_up, api) = town.start().await;
    assert_eq!(upload(&api, "limits?types=most:int", "zone,most\nNorth,5\n").await.0, 204);
    let wider = "zone,most\nNorth,5\nSouth,7.5\n";
    let (status, reply) = upload(&api, "limits", wider).await;
    let names_it =
        ["the body, line 3", "`most` is of type int", "?types=most:digits"].map(|words| reply.contains(words));
    assert_eq!((status, names_it), (400, [true; 3]), "{reply}");
    for (wrong, complaint) in [("mots:int", "did you mean `most`"), ("most:number", "`float`"), ("most", "COLUMN:TYPE")]
    {
        let (status, reply) = upload(&api, &format!("limits?types={wrong}"), wider).await;
        assert!(status == 400 && reply.contains(complaint), "{reply}");
    }
    assert_eq!(upload(&api, "limits?types=most:float", wider).await.0, 204);
    assert_eq!(upload(&api, "limits", "zone,most\n1,5\n").await.0, 204);
    assert_eq!(api.query("SELECT zone, most / 2 FROM limits").await, json!([["1", 2.5]]));
}

#[test]
fn digits_are_numbers_wherever_a_rule_uses_them_as_such() {
    let town = Town::new();
    town.write("rows.csv", "id,at,zone,level\n9,1000,9,10\n42,2000,a,8\n9007199254740993,3000,b,1\n");
    town.write("t.csv", "code,low,high\n9,9,10\n42,7,100\n9007199254740992,1,2\n");
    let joined = "FROM calls JOIN t ON code = id";
    for (sql, expected) in [
        ("SELECT id AS x FROM calls WHERE id NOT IN (SELECT code FROM t)".to_owned(), json!([9_007_199_254_740_993_i64])),
        (format!("SELECT code AS x {joined} WHERE low < high AND level BETWEEN low AND high"), json!(["9", "42"])),
        (format!("SELECT level - low / 2 AS x {joined}"), json!([5.5, 4.5])),
        (format!("SELECT id AS x {joined} WHERE code IN (42, 43) AND high > 20 AND -low < 0"), json!([42])),
        (format!("SELECT GREATEST(low, high) + ABS(low) + LENGTH(high) AS x {joined}"), json!([21.0, 110.0])),
        (format!("SELECT LEFT('abcdefghij', low) || code AS x {joined}"), json!(["abcdefghi9", "abcdefg42"])),
        (format!("SELECT CASE code WHEN 9 THEN high ELSE 0 END AS x {joined}"), json!([10.0, 0.0])),
        ("SELECT COALESCE(low, 0) AS x FROM calls LEFT JOIN t ON code = zone".to_owned(), json!([9.0, 0.0, 0.0])),
        (
            format!(
                "CREATE VIEW v AS SELECT at, low AS bound {joined};
                 SELECT MAX(bound + 1) + SUM(bound) + MIN(bound) AS x FROM TUMBLE(v, at, INTERVAL '1' HOUR) GROUP BY window_start"
            ),
            json!([33.0]),
        ),
        (format!("SELECT id AS x {joined} QUALIFY LAG(high) OVER (ORDER BY at) > 9"), json!([42])),
    ] {
        town.write("rule.sql", &sql);
        let arguments = "replay rule.sql --contract calls.toml --input calls=rows.csv --table t=t.csv";
        let (status, printed, said) = outcome(&mut citypro(town.path(), arguments));
        let found = Value::from_iter(printed.lines().map(|line| line.parse::<Value>().unwrap()["x"].take()));
        let as_floats = |values: &Value| values.to_string().replace(".0", "");
        assert_eq!((status, as_floats(&found)), (0, as_floats(&expected)), "{sql}: {said}");
    }
}

#[tokio::test]
async fn a_label_among_the_digits_of_an_allow_list_hides_no_other_row() {
    let town = Town::new();
    town.write("allowed.csv", "id\n1001\n1002\n");
    town.append("[[tables]]\nname = 'allowed'\nfile = 'allowed.csv'");
    town.add_rule("stranger", "SELECT id FROM calls WHERE id NOT IN (SELECT id FROM allowed)", "");
    drop(town.start().await);
    town.write("allowed.csv", "id\n1001\nA17\n0042\n");
    let (up, api) = town.start().await;
    up.post_rows("calls", super::rows([1001, 42, 17, 1002], now_millis())).await;
    settles_at([17, 1002], async || super::standing_ids(&api, "stranger").await).await;
}

//! `TO_CHAR` and `DATE_FORMAT`.

use arrow::util::display::array_value_to_string;
use chrono_tz::Asia::Beirut;
use citypro_sql::{plan_query, query_context};

use crate::ask;

/// Of a Tuesday evening in Beirut.
async fn written(function: &str, pattern: &str) -> Result<String, String> {
    let sql = format!("SELECT {function}(TIMESTAMP '2025-03-04 22:05:09.123456', '{}')", pattern.replace('\'', "''"));
    let context = query_context(Beirut, 1 << 26).unwrap();
    let answer =
        async { context.execute_logical_plan(plan_query(&context.state(), &sql).await?).await?.collect().await };
    let batches = answer.await.map_err(|error| error.to_string())?;
    Ok(array_value_to_string(batches[0].column(0), 0).unwrap())
}

#[tokio::test]
async fn to_char_takes_the_patterns_of_postgresql() {
    for (pattern, expected) in [
        ("HH24", "22"),
        ("YYYY-MM-DD\"T\"HH24:MI:SS.MS", "2025-03-04T22:05:09.123"),
        ("yyyy-mm-dd hh12:mi am", "2025-03-04 10:05 pm"),
        ("Day|FMDay|DY|dy, FMDD Mon MONTH YY", "Tuesday  |Tuesday|TUE|tue, 4 Mar MARCH     25"),
        ("D ID DDD IYYY-IW WW W Q SSSS US FF1", "3 2 063 2025-10 09 1 1 79509 123456 1"),
        ("HH PM TZ OF TZH:TZM", "10 PM EET +02 +02:00"),
        ("%d/%m %H:%M", "04/03 22:05"),
    ] {
        assert_eq!(written("TO_CHAR", pattern).await.as_deref(), Ok(expected));
    }
}

#[tokio::test]
async fn date_format_takes_the_patterns_of_flink() {
    for (pattern, expected) in [
        ("yyyy-MM-dd'T'HH:mm:ss.SSSXXX", "2025-03-04T22:05:09.123+02:00"),
        ("EEEE, d MMMM yy, h 'o''clock' a", "Tuesday, 4 March 25, 10 o'clock PM"),
        ("EEE MMM DDD Q z Z X", "Tue Mar 063 1 EET +0200 +02"),
        ("%d/%m %H:%M", "04/03 22:05"),
    ] {
        assert_eq!(written("DATE_FORMAT", pattern).await.as_deref(), Ok(expected));
    }
}

#[tokio::test]
async fn a_pattern_of_the_other_dialect_or_of_none_is_refused() {
    for (function, pattern, cause) in [
        ("TO_CHAR", "yyyy-MM-dd HH:mm:ss", "minutes are `MI`"),
        ("TO_CHAR", "EEEE", "double quotes"),
        ("TO_CHAR", "999", "no part of a time"),
        ("DATE_FORMAT", "YYYY-MM-DD", "yyyy-MM-dd"),
        ("DATE_FORMAT", "yyyy-MM-DD", "`dd`"),
        ("DATE_FORMAT", "HH24", "the hour is `HH`"),
        ("DATE_FORMAT", "yyyy-MM-ddTHH", "need quotes"),
    ] {
        let message = written(function, pattern).await.unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
    let length = ask("SELECT TO_CHAR(TIMESTAMP '2025-03-04 10:00:00' - TIMESTAMP '2025-03-04 09:00:00', 'HH24')").await;
    assert!(length.unwrap_err().to_string().contains("TIMESTAMPDIFF"));
}

#[tokio::test]
async fn any_kind_of_time_is_written_and_each_row_may_have_its_own_pattern() {
    let sql = "SELECT TO_CHAR(DATE '2025-03-04', 'DD HH24'), TO_CHAR(TIME '22:05:00', 'HH24:MI'), DATE_FORMAT('2025-03-04 22:05:00', 'HH'),
                      TO_CHAR(TIMESTAMP '2025-03-04 23:30:00' AT TIME ZONE 'Asia/Beirut', 'DD HH24'), TO_CHAR(NULL, 'DD'),
                      STRING_AGG(TO_CHAR(DATE '2025-03-04', pattern), ' ' ORDER BY place)
               FROM (VALUES (1, 'DD'), (2, NULL), (3, '%m'), (4, 'YYYY')) AS patterns(place, pattern)";
    assert_eq!(ask(sql).await.unwrap(), ["04 00", "22:05", "22", "05 01", "", "04 03 2025"]);
}

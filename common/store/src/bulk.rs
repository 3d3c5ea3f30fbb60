//! One statement for many rows, since a round trip for each is too slow for thousands of rules.

use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, AssertSqlSafe, FromRow};

const ROWS_AT_ONCE: usize = 200;

type Statement<'q> = Query<'q, Any, AnyArguments>;

/// Runs `sql` with `{rows}` written out as `($1, $2), ($3, $4)` and so on, where `bind` gives each item its `width`
/// values. A long list takes several statements. Gives the rows that they all return.
pub async fn fetch<T, R: for<'r> FromRow<'r, AnyRow>>(
    connection: &mut AnyConnection,
    sql: &str,
    width: usize,
    items: &[T],
    bind: impl for<'q> Fn(Statement<'q>, &T) -> Statement<'q>,
) -> sqlx::Result<Vec<R>> {
    let mut found = Vec::new();
    for items in items.chunks(ROWS_AT_ONCE) {
        let row = |row| Vec::from_iter((1..=width).map(|column| format!("${}", row * width + column))).join(", ");
        let rows = Vec::from_iter((0..items.len()).map(|index| format!("({})", row(index)))).join(", ");
        let statement = items.iter().fold(sqlx::query(AssertSqlSafe(sql.replace("{rows}", &rows))), &bind);
        for row in statement.fetch_all(&mut *connection).await? {
            found.push(R::from_row(&row)?);
        }
    }
    Ok(found)
}

pub async fn execute<T>(
    connection: &mut AnyConnection,
    sql: &str,
    width: usize,
    items: &[T],
    bind: impl for<'q> Fn(Statement<'q>, &T) -> Statement<'q>,
) -> sqlx::Result<()> {
    fetch::<T, ()>(connection, sql, width, items, bind).await.map(drop)
}

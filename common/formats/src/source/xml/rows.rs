//! Which elements of a document are its rows.
//!
//! CAP, RSS, Atom and KML say so themselves. Elsewhere a contract's columns decide, so that a list is read alike
//! whether it holds many elements, one or none. With no contract, it is the document's largest list.

use citypro_model::contract::Column;

use super::outline::{DOCUMENT, Node, Outline};
use super::parser::{Vocabulary, WEB_PAGE};
use crate::error::FormatError;
use crate::source::header::no_such_column;
use crate::source::{Wanted, same_name};

const ROW_NAMES: [&str; 6] = ["row", "record", "item", "entry", "member", "featuremember"];
const LIST_NAMES: [&str; 8] = ["data", "list", "set", "result", "collection", "table", "root", "response"];
/// Parts of the attributes that an empty list may have. With none of them, an element is a row.
const LIST_ATTRIBUTES: [&str; 10] =
    ["count", "total", "number", "size", "page", "generated", "updated", "version", "source", "agency"];
const ENVELOPE_NAMES: [&str; 6] = ["reply", "export", "report", "feed", "document", "envelope"];
/// Elements whose own `id` and time are those of a delivery. A `report` may be an event, so it is not here.
const DELIVERY_NAMES: [&str; 7] = ["response", "reply", "export", "feed", "envelope", "batch", "results"];
/// Elements that hold rows even where there is a list of them.
const GROUP_NAMES: [&str; 5] = ["batch", "page", "group", "envelope", "feed"];
/// Elements that lie beside rows and describe them.
const HEADING_NAMES: [&str; 7] = ["head", "meta", "metadata", "summary", "footer", "trailer", "request"];
const ERROR_NAMES: [&str; 6] =
    ["error", "errorresponse", "fault", "exception", "exceptionreport", "serviceexceptionreport"];

/// For each node of the outline, whether it is a row.
pub(super) fn choose(outline: &Outline, wanted: &Wanted) -> Result<Vec<bool>, FormatError> {
    check_is_data(outline)?;
    let mut is_row = vec![false; outline.elements().end];
    if let Some(name) = standard_row_name(outline) {
        outline.elements().for_each(|node| is_row[node] = outline[node].name == name);
        let has = |name: &str| outline.elements().any(|node| outline[node].name == name);
        if name == "Placemark" && !has(name) && has("NetworkLink") {
            return Err(FormatError::new("this KML only links to another, which is never fetched; read that one"));
        }
    } else if let Some(row) = row_of_any_list(outline, wanted)? {
        let is_around_row = |node| outline.ancestors(row).any(|ancestor| ancestor == node);
        for node in outline.elements() {
            let is_alike = is_like(&outline[node], &outline[row]) || is_other_kind_of_row(outline, node, row, wanted);
            is_row[node] = node == row || (is_alike && !is_around_row(node));
        }
    }
    Ok(is_row)
}

fn check_is_data(outline: &Outline) -> Result<(), FormatError> {
    for root in outline.children(DOCUMENT).filter(|&root| !outline[root].repeats) {
        let name = outline[root].name.to_lowercase();
        let has = |name| outline[root].children.keys().any(|child| same_name(child, name));
        let soap_fault = outline.child(root, "Body").and_then(|body| outline.child(body, "Fault"));
        return Err(FormatError::new(match name.as_str() {
            "table" if has("tr") || has("tbody") => WEB_PAGE,
            "workbook" if has("worksheet") => "this is an XML Spreadsheet of Excel 2003; save it as .xlsx or CSV",
            "svg" => "this is a picture, not a table; export the data as CSV or GeoJSON",
            name if ERROR_NAMES.contains(&name) || soap_fault.is_some() => {
                "this is a server's error message in XML, not data; open it to see what went wrong"
            }
            _ => continue,
        }));
    }
    Ok(())
}

fn standard_row_name(outline: &Outline) -> Option<&'static str> {
    let root = &outline[outline.elements().next()?];
    let has_alerts =
        || outline.elements().any(|node| outline[node].vocabulary == Vocabulary::Cap && outline[node].name == "alert");
    match (root.name.as_str(), root.vocabulary) {
        ("rss", _) => Some("item"),
        ("RDF", _) if root.children.contains_key("channel") => Some("item"),
        ("feed" | "entry", Vocabulary::Atom) => Some("entry"),
        ("feed", _) if root.children.contains_key("entry") => Some("entry"),
        ("kml", _) | (_, Vocabulary::Kml) => Some("Placemark"),
        _ => has_alerts().then_some("alert"),
    }
}

/// `None` for a list that is empty.
fn row_of_any_list(outline: &Outline, wanted: &Wanted) -> Result<Option<usize>, FormatError> {
    let likeliest = largest_list(outline, is_list_member)
        .or_else(|| largest_list(outline, is_listed_value))
        .map_or_else(|| lone_record(outline), |member| record_around(outline, member).unwrap_or(member));
    let has_empty_list = |node: usize| {
        let is_wanted =
            |child: usize| wanted.names().any(|path| has_path(outline, node, path) && starts_at(path, &outline[child]));
        is_empty_list(outline, node)
            || (!outline[node].repeats
                && outline.children(node).any(|child| is_empty_list(outline, child) && !is_wanted(child)))
    };
    let Some(first_column) = wanted.columns.first() else {
        return Ok((!is_empty_list(outline, likeliest)).then_some(likeliest));
    };
    let found = |node: usize| columns_found(outline, node, wanted);
    let merit = |&node: &usize| (found(node), node == likeliest, std::cmp::Reverse(outline.ancestors(node).count()));
    let best = outline.elements().rev().max_by_key(merit).unwrap_or(likeliest);
    let best = despite_optional_columns(outline, best, likeliest, wanted);
    // A reply's own `timestamp` or `id`, beside its empty list, does not make it a row.
    let is_doubtful = found(best) == 0 || (found(best) == 1 && wanted.columns.len() > 1 && !outline[best].repeats);
    let is_bare = found(best) == 0 && outline[likeliest].children.is_empty() && outline[likeliest].occurrences == 1;
    let is_empty =
        has_empty_list(likeliest) || (is_bare && has_name_of_list(&outline[likeliest]) && !outline[likeliest].has_text);
    let has_whole_row =
        found(best) == wanted.columns.len() && outline.children(best).any(|child| outline[child].has_text);
    let is_reply = is_delivery(&outline[best]) && !is_list_member(outline, best) && !has_whole_row;
    if (is_doubtful || is_reply) && is_empty && !is_list_member(outline, likeliest) {
        return Ok(None);
    }
    if found(best) == 0 && wanted.names().any(|name| !same_name(name, crate::geojson::GEOMETRY)) {
        let columns = Vec::from_iter(outline[likeliest].columns().cloned());
        let missing = no_such_column(first_column, &columns);
        return Err(FormatError::new(format!("in <{}>, {missing}", outline[likeliest].name)));
    }
    Ok(Some(best))
}

fn has_column(outline: &Outline, node: usize, path: &str) -> bool {
    (outline[node].has_text && same_name(local(path), &outline[node].name)) || has_path(outline, node, path)
}

fn columns_found(outline: &Outline, node: usize, wanted: &Wanted) -> usize {
    wanted.names().filter(|path| has_column(outline, node, path)).count()
}

/// Whether `node` has all that the contract requires, and most of the columns that `best` has. One column is not
/// enough, since elements of all kinds have a time or an `id`.
fn could_be_row(outline: &Outline, node: usize, best: usize, wanted: &Wanted) -> bool {
    let required = wanted.columns.iter().zip(&wanted.required).filter(|(_, required)| **required);
    let required = Vec::from_iter(required.filter_map(|(column, _)| match column {
        // It is made of elements of other names.
        Column::Name(path) if !same_name(path, crate::geojson::GEOMETRY) => Some(path),
        _ => None,
    }));
    let found = columns_found(outline, node, wanted);
    found > 1
        && required.iter().all(|path| has_column(outline, node, path))
        && (required.len() > 1 || found * 2 > columns_found(outline, best, wanted))
}

/// A call stays the row though only its unit, or only the reply around it, has one of the optional columns.
fn despite_optional_columns(outline: &Outline, best: usize, likeliest: usize, wanted: &Wanted) -> usize {
    let is_group = |node: usize| {
        GROUP_NAMES.contains(&outline[node].name.to_lowercase().as_str())
            || (node == outline[best].parent && has_name_of_list(&outline[node]) && is_named_as_member(outline, best))
    };
    let is_row =
        |node: usize| is_list_member(outline, node) && !is_group(node) && could_be_row(outline, node, best, wanted);
    let is_reply = is_delivery(&outline[best])
        && !is_list_member(outline, best)
        && outline.ancestors(likeliest).any(|ancestor| ancestor == best);
    if is_reply && is_row(likeliest) {
        return likeliest;
    }
    outline.ancestors(best).filter(|&node| is_row(node)).last().unwrap_or(best)
}

fn is_heading(node: &Node) -> bool {
    let name = node.name.to_lowercase();
    !node.repeats && (HEADING_NAMES.contains(&name.as_str()) || name.ends_with("header"))
}

fn is_delivery(node: &Node) -> bool {
    DELIVERY_NAMES.iter().any(|word| node.name.to_lowercase().ends_with(word))
}

/// Such as `medical` beside `fire`, whatever other columns each has. In a list of its own, it must lack no more of the
/// contract's columns than `row` does.
fn is_other_kind_of_row(outline: &Outline, node: usize, row: usize, wanted: &Wanted) -> bool {
    let (list, list_of_rows) = (outline[node].parent, outline[row].parent);
    let is_in_next_list = || {
        ![list, list_of_rows].contains(&DOCUMENT)
            && outline[list].parent == outline[list_of_rows].parent
            && is_list_member(outline, node)
            && columns_found(outline, node, wanted) >= columns_found(outline, row, wanted)
    };
    (list == list_of_rows || is_in_next_list())
        && could_be_row(outline, node, row, wanted)
        && !is_heading(&outline[node])
        && !outline.children(node).any(|child| outline[child].name == outline[row].name)
}

fn local(name: &str) -> &str {
    name.trim_start_matches('@').rsplit(':').next().unwrap_or(name)
}

fn starts_at(path: &str, node: &Node) -> bool {
    path.split('.').next().is_some_and(|step| same_name(local(step), &node.name))
}

fn has_path(outline: &Outline, node: usize, path: &str) -> bool {
    if outline[node].columns().any(|column| same_name(column, local(path))) {
        return true;
    }
    let Some((step, rest)) = path.split_once('.') else { return path.parse::<usize>().is_ok() };
    if step.parse::<usize>().is_ok() {
        return has_path(outline, node, rest);
    }
    outline.children(node).any(|child| same_name(&outline[child].name, local(step)) && has_path(outline, child, rest))
}

fn has_name_of_list(node: &Node) -> bool {
    let name = node.name.to_lowercase();
    let is_plural = name.ends_with('s') && !["us", "ss"].iter().any(|ending| name.ends_with(ending));
    is_plural || name.starts_with("arrayof") || LIST_NAMES.iter().any(|word| name.ends_with(word))
}

fn is_empty_list(outline: &Outline, node: usize) -> bool {
    let own = &outline[node];
    let is_bare_root = own.parent == DOCUMENT && own.attributes.is_empty();
    let is_empty = own.occurrences == 1 && own.children.is_empty() && !own.has_text;
    let is_about_list = |attribute: &String| LIST_ATTRIBUTES.iter().any(|word| attribute.to_lowercase().contains(word));
    let has_no_values = own.attributes.is_empty() || own.attributes.iter().any(is_about_list);
    is_empty && has_no_values && (has_name_of_list(own) || is_bare_root) && !is_list_member(outline, node)
}

/// The one kind of element that a node holds, if it holds no other. A .NET export also has its schema there.
fn only_child(outline: &Outline, node: usize) -> Option<usize> {
    let mut children = outline.children(node).filter(|&child| !is_schema(&outline[child]));
    children.next().filter(|_| children.next().is_none())
}

fn is_schema(node: &Node) -> bool {
    node.name == "schema" && node.children.contains_key("element")
}

/// Such as `call` in `calls`, `call_list` or `ArrayOfCall`.
fn is_named_as_member(outline: &Outline, node: usize) -> bool {
    let (name, list) = (outline[node].name.to_lowercase(), outline[outline[node].parent].name.to_lowercase());
    let stem = name.strip_suffix('y').unwrap_or(&name);
    outline[node].parent != DOCUMENT && (ROW_NAMES.contains(&name.as_str()) || (list != name && list.contains(stem)))
}

fn is_list_member(outline: &Outline, node: usize) -> bool {
    // A wrapper such as WFS's `member` stands for the record inside it.
    let is_wrapper = |node: usize| {
        outline[node].attributes.is_empty()
            && only_child(outline, node).is_some_and(|child| outline[child].is_record() && !outline[child].has_text)
    };
    let is_listed = |node: usize| outline[node].repeats || is_named_as_member(outline, node);
    let parent = outline[node].parent;
    let is_in_listed_wrapper = parent != DOCUMENT && is_wrapper(parent) && is_listed(parent);
    let has_parts = !outline[node].children.is_empty() || (outline[node].is_record() && !outline[node].has_text);
    has_parts && !is_wrapper(node) && (is_listed(node) || is_in_listed_wrapper)
}

/// Such as `plate` in `plates`, whose text is its value.
fn is_listed_value(outline: &Outline, node: usize) -> bool {
    let own = &outline[node];
    own.has_text && own.repeats && (own.is_record() || only_child(outline, own.parent).is_some())
}

/// A document of one incident may list its units, and is still one row. Its own values tell it from an envelope.
fn record_around(outline: &Outline, member: usize) -> Option<usize> {
    let columns = outline[member].columns().count() + usize::from(outline[member].has_text);
    outline.ancestors(member).find(|&node| {
        let own = &outline[node];
        let values = own.attributes.len()
            + outline.children(node).filter(|&child| child != member && outline[child].has_text).count();
        let has_id = own.columns().any(|column| same_name(column, "id"));
        let is_envelope =
            has_name_of_list(own) || ENVELOPE_NAMES.iter().any(|word| own.name.to_lowercase().ends_with(word));
        !is_envelope && values + usize::from(has_id) > columns
    })
}

fn largest_list(outline: &Outline, is_member: fn(&Outline, usize) -> bool) -> Option<usize> {
    let mut is_taken = vec![false; outline.elements().end];
    let mut lists = Vec::new();
    for node in outline.elements() {
        is_taken[node] = is_taken[outline[node].parent] || is_schema(&outline[node]);
        if !is_taken[node] && is_member(outline, node) {
            is_taken[node] = true;
            lists.push(node);
        }
    }
    lists.into_iter().rev().max_by_key(|&node| outline[node].values)
}

/// The one record of a document that has no list of them, or else the element of a list of plain values.
fn lone_record(outline: &Outline) -> usize {
    let mut node = outline.elements().start;
    while let Some(child) = only_child(outline, node) {
        let is_listed = outline[child].repeats || is_named_as_member(outline, child);
        let is_column = outline[child].children.is_empty() && !is_empty_list(outline, child);
        if !is_listed && is_column && (outline[child].has_text || !outline[child].is_record()) {
            break;
        }
        node = child;
    }
    node
}

/// Rows of one list may be under several parents, or have several names, as `fire` and `medical` do.
fn is_like(node: &Node, row: &Node) -> bool {
    if node.name != row.name && node.parent != row.parent {
        return false;
    }
    let shared =
        node.columns().filter(|name| row.children.contains_key(*name) || row.attributes.contains(*name)).count();
    let (own, rows) = (node.columns().count(), row.columns().count());
    if node.name == row.name {
        return shared * 2 > own.min(rows) || (own + rows == 0 && node.has_text);
    }
    shared * 3 > own.max(rows) * 2 || (node.repeats && shared * 2 >= own.max(rows).max(1))
}

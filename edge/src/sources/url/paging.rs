//! From one page of a reply to the URL of the next.

use std::collections::HashMap;

use anyhow::Context;
use citypro_model::RawJson;
use citypro_model::source::Paging;
use reqwest::Url;
use reqwest::header::{HeaderMap, LINK};
use serde_json::value::RawValue;

pub fn first(paging: Option<&Paging>, url: &Url) -> Url {
    match paging {
        Some(Paging::Page { parameter, first }) => with_parameter(url, parameter, &first.unwrap_or(1).to_string()),
        _ => url.clone(),
    }
}

pub fn next(
    paging: Option<&Paging>,
    url: &Url,
    headers: &HeaderMap,
    body: &[u8],
    rows: u64,
) -> anyhow::Result<Option<Url>> {
    let text_at = |path| {
        let value = json_at(body, path)?.map(|json| RawJson(json.to_owned()).display());
        anyhow::Ok(value.filter(|text| !text.is_empty()))
    };
    let add_to = |parameter: &str, step: u64| {
        let current =
            url.query_pairs().find(|(name, _)| name == parameter).and_then(|(_, value)| value.parse::<u64>().ok());
        (rows > 0).then(|| with_parameter(url, parameter, &current.unwrap_or(0).saturating_add(step).to_string()))
    };
    let follow = |link: &str| url.join(link).context("the link to the next page is not a URL");
    Ok(match paging {
        None => link_header(headers).map(follow).transpose()?,
        Some(Paging::Link { path }) => text_at(path)?.as_deref().map(follow).transpose()?,
        Some(Paging::Cursor { path, parameter }) => {
            text_at(path)?.map(|cursor| with_parameter(url, parameter, &cursor)).filter(|next| next != url)
        }
        Some(Paging::Offset { parameter }) => add_to(parameter, rows),
        Some(Paging::Page { parameter, .. }) => add_to(parameter, 1),
    })
}

/// The value at a dotted path, unparsed so that its numbers keep their digits.
pub fn json_at<'a>(body: &'a [u8], path: &str) -> anyhow::Result<Option<&'a RawValue>> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let mut value: &RawValue = serde_json::from_slice(body).context("the reply is not JSON")?;
    let mut rest = path;
    loop {
        let members: HashMap<String, &RawValue> = serde_json::from_str(value.get()).unwrap_or_default();
        // A name may itself have dots, as `@odata.nextLink` does.
        if let Some(found) = members.get(rest) {
            return Ok(Some(found));
        }
        let step = rest.split_once('.').and_then(|(name, rest)| Some((*members.get(name)?, rest)));
        let Some(step) = step else { return Ok(None) };
        (value, rest) = step;
    }
}

fn link_header(headers: &HeaderMap) -> Option<&str> {
    let links = headers.get_all(LINK).iter().filter_map(|value| value.to_str().ok()).flat_map(|value| value.split('<'));
    let is_next = |parameters: &str| {
        parameters.split([';', ',']).any(|parameter| parameter.replace(['"', ' '], "") == "rel=next")
    };
    links.filter_map(|link| link.split_once('>')).find(|(_, parameters)| is_next(parameters)).map(|(target, _)| target)
}

fn with_parameter(url: &Url, parameter: &str, value: &str) -> Url {
    let mut changed = url.clone();
    let others = url.query_pairs().filter(|(name, _)| name != parameter);
    changed.query_pairs_mut().clear().extend_pairs(others).append_pair(parameter, value);
    changed
}

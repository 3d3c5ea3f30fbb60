//! From one page of a reply to the URL of the next. No I/O.

use std::collections::HashMap;

use anyhow::Context;
use citypro_model::RawJson;
use citypro_model::source::Paging;
use reqwest::header::{HeaderMap, LINK};
use reqwest::{StatusCode, Url};
use serde_json::value::RawValue;

use super::portal::{Listing, Parameters, Portal};

const SOCRATA_PAGE: u64 = 1000;
const OPENDATASOFT_PAGE: u64 = 100;
/// It gives no row beyond this by pages.
const OPENDATASOFT_WINDOW: u64 = 10_000;

pub struct Page<'a> {
    pub url: &'a Url,
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
    pub listing: &'a Listing,
    pub rows: u64,
}

pub enum Next {
    Page(Url),
    /// This page is to be dropped, and the list begun again there.
    Restart(Url),
    End,
    /// There are more rows, or may be, and no way to them.
    CutShort,
}

/// One poll's way through the pages.
#[derive(Default)]
pub struct Pager {
    paging: Option<Paging>,
    pages: u64,
    rows: u64,
    /// Rows that the first page's URL skipped.
    skipped: u64,
    largest_page: u64,
    last_page: u64,
    total: Option<u64>,
    newest_wanted: Option<u64>,
    has_restarted: bool,
    is_exporting: bool,
}

impl Pager {
    pub fn new(paging: Option<&Paging>) -> Self {
        Self { paging: paging.cloned(), ..Self::default() }
    }

    pub fn first(&self, url: &Url) -> Url {
        match &self.paging {
            Some(Paging::Page { parameter, first }) => with_parameter(url, parameter, first.unwrap_or(1)),
            _ => url.clone(),
        }
    }

    /// Whether the reply is a bare list from another endpoint, which the source's `rows` says nothing of.
    pub fn is_exporting(&self) -> bool {
        self.is_exporting
    }

    pub fn next(&mut self, page: &Page) -> anyhow::Result<Next> {
        let Page { url, listing, rows, .. } = *page;
        let offset_name = match &self.paging {
            Some(Paging::Offset { parameter }) => Some(&**parameter),
            _ => listing.portal.map(|portal| portal.parameters().offset),
        };
        if self.pages == 0 {
            self.skipped = offset_name.and_then(|name| number(url, name)).unwrap_or(0);
        }
        (self.pages, self.rows) = (self.pages + 1, self.rows + rows);
        (self.largest_page, self.last_page, self.total) = (self.largest_page.max(rows), rows, listing.total);

        let next = match (&self.paging, listing.portal) {
            (Some(_), Some(_)) if self.has_all() == Some(true) => Next::End,
            (Some(paging), _) => as_stated(paging, page)?,
            (None, Some(portal)) => self.on_portal(portal, page),
            (None, None) => match link_header(page.headers).or(listing.next_link.as_deref()) {
                Some(link) => follow(page, link)?,
                None if self.pages == 1 && self.has_all() == Some(false) => Next::CutShort,
                None => Next::End,
            },
        };
        Ok(match next {
            Next::End if listing.has_more && !self.has_newest() => Next::CutShort,
            Next::Restart(url) => {
                *self = Self { has_restarted: true, is_exporting: self.is_exporting, ..Self::default() };
                Next::Restart(url)
            }
            next => next,
        })
    }

    /// Many servers refuse a request for the page after the last. Nothing if this is some other failure.
    pub fn after_refusal(&self, status: StatusCode) -> Option<Next> {
        let statuses = [StatusCode::BAD_REQUEST, StatusCode::NOT_FOUND, StatusCode::RANGE_NOT_SATISFIABLE];
        if self.pages == 0 || !statuses.contains(&status) {
            return None;
        }
        // After several full pages, a 400 is as likely to be a limit on how deep they go.
        let was_guessed = matches!(self.paging, Some(Paging::Offset { .. } | Paging::Page { .. }));
        let seems_whole =
            self.last_page < self.largest_page || was_guessed && (self.pages == 1 || status != StatusCode::BAD_REQUEST);
        Some(if self.has_all().unwrap_or(seems_whole) { Next::End } else { Next::CutShort })
    }

    /// Nothing if the server states no total.
    fn has_all(&self) -> Option<bool> {
        self.total.map(|total| self.skipped.saturating_add(self.rows) >= total)
    }

    /// A URL with a limit and a descending order asks for the newest rows only. Any other limit is a page's size.
    fn newest_wanted(page: &Page) -> Option<u64> {
        let Parameters { limit, order, .. } = page.listing.portal?.parameters();
        let order = parameter(page.url, order)?.to_lowercase();
        let first = order.split(',').next()?.trim();
        number(page.url, limit).filter(|_| first.ends_with(" desc") || first.starts_with('-'))
    }

    fn has_newest(&self) -> bool {
        self.newest_wanted.is_some_and(|wanted| self.rows >= wanted)
    }

    fn on_portal(&mut self, portal: Portal, page: &Page) -> Next {
        let Page { url, listing, rows, .. } = *page;
        let names = portal.parameters();
        let (offset, limit) = (number(url, names.offset).unwrap_or(0), number(url, names.limit));
        if self.pages == 1 {
            self.newest_wanted = Self::newest_wanted(page);
        }
        if self.has_newest() || self.has_all() == Some(true) {
            return Next::End;
        }
        let at = |step: u64| with_parameter(url, names.offset, offset.saturating_add(step));
        let is_first = self.pages == 1 && !self.has_restarted;
        match portal {
            Portal::ArcGis if !listing.has_more => Next::End,
            // A request with no offset has no order either, so its rows need not be the first page's.
            Portal::ArcGis if is_first => {
                let order = parameter(url, names.order).or_else(|| listing.id_column.clone());
                Next::Restart(order.map_or_else(|| at(0), |order| with_parameter(&at(0), names.order, order)))
            }
            // It filters by place after it has cut the page, which can leave an empty one.
            Portal::ArcGis if rows == 0 && self.largest_page > 0 => Next::Page(at(self.largest_page)),
            Portal::Socrata => match parameter(url, "$query") {
                // It takes no other parameter beside this one.
                Some(query) if rows == SOCRATA_PAGE && !query.to_lowercase().contains("limit") => Next::CutShort,
                Some(_) => Next::End,
                None if rows == 0 || rows != limit.unwrap_or(SOCRATA_PAGE) => Next::End,
                None if is_first => Next::Restart(in_stable_order(url)),
                None => Next::Page(at(rows)),
            },
            _ if rows == 0 && self.total.is_none() => Next::End,
            _ if rows == 0 => Next::CutShort,
            Portal::ArcGis | Portal::Ckan => Next::Page(at(rows)),
            Portal::OpenDataSoft | Portal::OpenDataSoftSearch => {
                let room = OPENDATASOFT_WINDOW.saturating_sub(offset.saturating_add(rows));
                let is_too_long = self.total > Some(OPENDATASOFT_WINDOW) && self.newest_wanted.is_none();
                if is_too_long && is_first && offset == 0 && listing.rows == Some("results") {
                    self.is_exporting = true;
                    Next::Restart(export_of(url))
                } else if room == 0 {
                    Next::CutShort
                } else {
                    Next::Page(with_parameter(&at(rows), names.limit, rows.max(OPENDATASOFT_PAGE).min(room)))
                }
            }
        }
    }
}

fn as_stated(paging: &Paging, page: &Page) -> anyhow::Result<Next> {
    let Page { url, rows, .. } = *page;
    let text_at = |path| {
        let value = json_at(page.body, path)?.map(|json| RawJson(json.to_owned()).display());
        anyhow::Ok(value.filter(|text| !text.is_empty()))
    };
    let add_to = |name: &str, step: u64| match rows {
        0 => Next::End,
        _ => Next::Page(with_parameter(url, name, number(url, name).unwrap_or(0).saturating_add(step))),
    };
    Ok(match paging {
        Paging::Link { path } => text_at(path)?.map_or(Ok(Next::End), |link| follow(page, &link))?,
        Paging::Cursor { path, parameter } => {
            let next = text_at(path)?.map(|cursor| with_parameter(url, parameter, cursor));
            next.filter(|next| next != url).map_or(Next::End, Next::Page)
        }
        Paging::Offset { parameter } => add_to(parameter, rows),
        Paging::Page { parameter, .. } => add_to(parameter, 1),
    })
}

fn follow(page: &Page, link: &str) -> anyhow::Result<Next> {
    let mut next = page.url.join(link).context("the link to the next page is not a URL")?;
    // A server behind a proxy may not know that it is reached by TLS.
    if (page.url.scheme(), next.scheme(), next.port()) == ("https", "http", None) && next.host() == page.url.host() {
        next.set_scheme("https").ok();
    }
    // Some servers always link to a further offset. A cursor, though, may rightly lead on from an empty page.
    let only_counts_on = next.path() == page.url.path()
        && next.query_pairs().all(|(name, value)| {
            let is_count = ["offset", "page", "start", "skip"].iter().any(|word| name.to_lowercase().ends_with(word));
            is_count && value.parse::<u64>().is_ok() || parameter(page.url, &name).as_deref() == Some(&*value)
        });
    let is_past_the_end = page.rows == 0 && (only_counts_on || page.listing.portal == Some(Portal::Ckan));
    Ok(if is_past_the_end { Next::End } else { Next::Page(next) })
}

/// Socrata's pages overlap and leave rows out unless the order is a total one.
fn in_stable_order(url: &Url) -> Url {
    let is_distinct = parameter(url, "$select").is_some_and(|list| list.to_lowercase().contains("distinct"));
    let tie_break = parameter(url, "$group").or_else(|| (!is_distinct).then(|| ":id".into()));
    let order = parameter(url, "$order");
    let tie_break = tie_break.filter(|columns| !order.as_ref().is_some_and(|order| order.contains(columns)));
    let terms = Vec::from_iter(order.into_iter().chain(tie_break));
    if terms.is_empty() { url.clone() } else { with_parameter(url, "$order", terms.join(",")) }
}

/// OpenDataSoft's endpoint for the same query with no limit.
fn export_of(url: &Url) -> Url {
    let mut export = url.clone();
    export.set_path(&format!("{}exports/json", url.path().trim_end_matches('/').trim_end_matches("records")));
    let others = url.query_pairs().filter(|(name, _)| name != "limit" && name != "offset");
    export.query_pairs_mut().clear().extend_pairs(others);
    export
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

fn parameter(url: &Url, wanted: &str) -> Option<String> {
    url.query_pairs().find(|(name, _)| name == wanted).map(|(_, value)| value.into_owned())
}

fn number(url: &Url, name: &str) -> Option<u64> {
    parameter(url, name)?.parse().ok()
}

fn with_parameter(url: &Url, parameter: &str, value: impl ToString) -> Url {
    let mut changed = url.clone();
    let others = url.query_pairs().filter(|(name, _)| name != parameter);
    changed.query_pairs_mut().clear().extend_pairs(others).append_pair(parameter, &value.to_string());
    changed
}

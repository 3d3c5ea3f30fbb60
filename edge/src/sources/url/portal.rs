//! Recognises the replies of open-data portals, and what they say of the list as a whole. No I/O.

use std::collections::HashMap;

use anyhow::bail;
use reqwest::Url;
use reqwest::header::HeaderMap;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

/// Those that page by a number of rows to skip.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Portal {
    ArcGis,
    Ckan,
    OpenDataSoft,
    /// Its Search API, version 1.
    OpenDataSoftSearch,
    Socrata,
}

/// The names of a portal's parameters.
pub struct Parameters {
    pub offset: &'static str,
    pub limit: &'static str,
    pub order: &'static str,
}

impl Portal {
    pub fn parameters(self) -> Parameters {
        let (offset, limit, order) = match self {
            Self::ArcGis => ("resultOffset", "resultRecordCount", "orderByFields"),
            Self::Ckan => ("offset", "limit", "sort"),
            Self::OpenDataSoft => ("offset", "limit", "order_by"),
            Self::OpenDataSoftSearch => ("start", "rows", "sort"),
            Self::Socrata => ("$offset", "$limit", "$order"),
        };
        Parameters { offset, limit, order }
    }
}

#[derive(Debug, Default)]
pub struct Listing {
    pub portal: Option<Portal>,
    /// The dotted path to the rows.
    pub rows: Option<&'static str>,
    /// Of all pages.
    pub total: Option<u64>,
    /// The reply says that it was cut.
    pub has_more: bool,
    pub next_link: Option<String>,
    /// A column that orders the rows alike for every request.
    pub id_column: Option<String>,
}

#[derive(Default)]
struct Object<'a>(HashMap<String, &'a RawValue>);

impl<'a> Object<'a> {
    /// Anything but a JSON object has no members.
    fn parse(json: &'a [u8]) -> Self {
        Self(serde_json::from_slice(json).unwrap_or_default())
    }

    fn object(&self, name: &str) -> Self {
        self.0.get(name).map(|json| Self::parse(json.get().as_bytes())).unwrap_or_default()
    }

    fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.0.get(name)?.get()).ok()
    }

    fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    fn list_among(&self, names: &[&'static str]) -> Option<&'static str> {
        names.iter().copied().find(|name| self.0.get(*name).is_some_and(|json| json.get().starts_with('[')))
    }
}

impl Listing {
    /// Fails for an error that came with a 200.
    pub fn of(url: &Url, headers: &HeaderMap, body: &[u8]) -> anyhow::Result<Self> {
        let reply = Object::parse(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body));
        let error = reply.object("error");
        let is_ckan_error = reply.get("success") == Some(false) && reply.has("help");
        if is_ckan_error || reply.0.len() == 1 && error.has("code") {
            bail!("the server answered with an error: {:.300}", reply.0.get("error").map_or("", |json| json.get()));
        }
        if headers.contains_key("x-soda2-fields") || is_socrata_resource(url) {
            return Ok(Self { portal: Some(Portal::Socrata), ..Self::default() });
        }
        Ok(Self::ckan(url, &reply).or_else(|| Self::arcgis(&reply)).unwrap_or_else(|| Self::other(url, &reply)))
    }

    fn ckan(url: &Url, reply: &Object) -> Option<Self> {
        let result = reply.has("success").then(|| reply.object("result"))?;
        result.list_among(&["records"])?;
        // `datastore_search_sql` has no pages.
        let has_pages = result.has("_links") || url.path().ends_with("/datastore_search");
        Some(Self {
            portal: has_pages.then_some(Portal::Ckan),
            rows: Some("result.records"),
            total: result.get("total").filter(|_| result.get("total_was_estimated") != Some(true)),
            has_more: result.get("records_truncated") == Some(true),
            ..Self::default()
        })
    }

    fn arcgis(reply: &Object) -> Option<Self> {
        const FLAG: &str = "exceededTransferLimit";
        reply.list_among(&["features"])?;
        // GeoJSON has it among the collection's properties.
        let has_more = reply.get(FLAG).or_else(|| reply.object("properties").get(FLAG))?;
        let id_column = reply.get("objectIdFieldName");
        Some(Self { portal: Some(Portal::ArcGis), has_more, id_column, ..Self::default() })
    }

    fn other(url: &Url, reply: &Object) -> Self {
        let Some(rows) = reply.list_among(&["results", "records", "value", "features", "items", "data"]) else {
            return Self::default();
        };
        let total = ["total_count", "nhits", "numberMatched", "@odata.count"].iter().find_map(|name| reply.get(name));
        let known = Self { rows: Some(rows), total, ..Self::default() };
        match rows {
            "records" if reply.has("nhits") => Self { portal: Some(Portal::OpenDataSoftSearch), ..known },
            "results" | "records"
                if reply.has("total_count") && url.path().trim_end_matches('/').ends_with("/records") =>
            {
                Self { portal: Some(Portal::OpenDataSoft), ..known }
            }
            // Django REST Framework.
            "results" if reply.has("next") && (reply.has("previous") || reply.has("count")) => {
                Self { total: reply.get("count"), next_link: reply.get("next"), ..known }
            }
            _ => Self {
                rows: None,
                next_link: reply.get("@odata.nextLink").or_else(|| next_among_links(reply)),
                ..known
            },
        }
    }
}

/// As in OGC API Features.
fn next_among_links(reply: &Object) -> Option<String> {
    let links: Vec<serde_json::Value> = reply.get("links")?;
    Some(links.iter().find(|link| link["rel"] == "next")?["href"].as_str()?.to_owned())
}

/// Such as `/resource/nuek-vuh3.json`.
fn is_socrata_resource(url: &Url) -> bool {
    let name = url.path().strip_prefix("/resource/").and_then(|file| file.split('.').next()?.split_once('-'));
    name.is_some_and(|(first, second)| first.len() == 4 && second.len() == 4)
}

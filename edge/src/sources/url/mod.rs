//! A URL that is polled. Each poll is a whole list, so a row that was in an earlier one is a repeat.

mod paging;
mod portal;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use chrono::DateTime;
use citypro_model::source;
use citypro_runtime::blocking;
use reqwest::header::{
    CONTENT_LENGTH, ETAG, HeaderMap, HeaderName, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED, RETRY_AFTER,
    TRANSFER_ENCODING,
};
use reqwest::{Client, Response, StatusCode, Url, Version};
use serde::{Deserialize, Serialize};

use self::paging::{Next, Page, Pager};
use self::portal::Listing;
use super::web::{read_body, web_client, with_certificate_remedy};
use super::{Source, poll_interval};
use crate::delivery::{Delivery, ids_by_values};
use crate::external_sort::ExternalSort;
use crate::feed::{Feed, Problem};
use crate::sample::Sampled;
use crate::settings::reveal;

const POSITION: &str = "url";
const MAX_PAGES: usize = 100_000;
const MAX_REFETCHES: usize = 3;
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
/// A trial reads pages for this long, since trouble with paging often shows only at the end. It reads two at least.
const TRIAL_PAGING: Duration = Duration::from_secs(5);
const CUT_SHORT: &str = "Its server gives only a part of the list. Ask for fewer rows in `url`, or state `paging`.";

pub struct PolledUrl {
    settings: source::PolledUrl,
    url: Url,
    /// The URL without its query, which may hold a key.
    name: String,
    headers: HeaderMap,
    interval: Duration,
    client: Client,
}

#[derive(Debug, thiserror::Error)]
#[error("the server answered {0}")]
struct Refused(StatusCode);

/// What lets the server answer that nothing has changed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Validators {
    etag: Option<String>,
    last_modified: Option<String>,
}

impl PolledUrl {
    pub fn open(settings: &source::PolledUrl, folder: &Path) -> anyhow::Result<Self> {
        let url = Url::parse(&reveal(&settings.url, folder)?).context("`url`")?;
        ensure!(matches!(url.scheme(), "http" | "https"), "`url` must start with http:// or https://");
        let mut headers = HeaderMap::new();
        for (name, value) in &settings.headers {
            let header = || anyhow::Ok((HeaderName::try_from(name)?, reveal(value, folder)?.parse()?));
            let (name, value) = header().with_context(|| format!("header {name:?}"))?;
            headers.insert(name, value);
        }
        Ok(Self {
            name: format!("{}{}", url.origin().ascii_serialization(), url.path()),
            interval: poll_interval(settings.interval, 60)?,
            client: web_client(&url)?,
            settings: settings.clone(),
            url,
            headers,
        })
    }

    /// The rows of the first page.
    pub async fn sample(&self) -> anyhow::Result<Sampled> {
        const LONGEST: Duration = Duration::from_secs(120);
        let url = Pager::new(self.settings.paging.as_ref()).first(&self.url);
        let first_page = async {
            let request = self.client.get(url.clone()).headers(self.headers.clone()).timeout(LONGEST);
            let response = request.send().await.map_err(|error| with_certificate_remedy(error.without_url().into()))?;
            ensure!(response.status().is_success(), Refused(response.status()));
            let (headers, body) = (response.headers().clone(), read_body(response).await?);
            let listing = Listing::of(&url, &headers, &body)?;
            Ok(rows_at(self.settings.rows.as_deref().or(listing.rows), &body)?.to_vec())
        };
        let bytes = first_page.await.with_context(|| self.name.clone())?;
        let last_part = url.path().rsplit('/').find(|part| !part.is_empty()).unwrap_or_default();
        Ok(Sampled { name: last_part.split('.').next().unwrap_or_default().into(), bytes, ..Sampled::default() })
    }

    /// Gives whether the list was whole. The rows of one that was cut short are delivered all the same.
    async fn poll(&self, feed: &Arc<Feed>) -> anyhow::Result<bool> {
        let known: Validators = feed.position(POSITION).await?.unwrap_or_default();
        let (mut sort, mut seen, mut pages) = (ExternalSort::new(feed), HashMap::new(), HashSet::new());
        let mut seen_before_drop = HashMap::new();
        let mut pager = Pager::new(self.settings.paging.as_ref());
        let (mut next, mut validators) = (Next::Page(pager.first(&self.url)), Validators::default());
        let (began, mut requests) = (Instant::now(), 0);
        while let Next::Page(url) | Next::Restart(url) = &next {
            if pages.len() >= 2 && sort.has_enough() && began.elapsed() > TRIAL_PAGING {
                break;
            }
            ensure!(
                url.origin() == self.url.origin(),
                "the next page is on another server, {}",
                url.origin().ascii_serialization()
            );
            requests += 1;
            ensure!(requests <= MAX_PAGES, "there are over {MAX_PAGES} pages");
            let response = match self.fetch(feed, url, (requests == 1).then_some(&known)).await {
                Ok(response) if response.status() == StatusCode::NOT_MODIFIED => return Ok(true),
                Ok(response) => response,
                Err(error) => {
                    let ending = error.downcast_ref().and_then(|Refused(status)| pager.after_refusal(*status));
                    next = ending.ok_or(error)?;
                    break;
                }
            };
            let headers = response.headers().clone();
            let states_its_end = states_its_end(&response);
            let mut body = read_body(response).await?;
            if !states_its_end {
                body = self.confirmed(feed, url, body).await?;
            }
            let rows_path = self.settings.rows.clone().filter(|_| !pager.is_exporting());
            let (reading, input, url) = (feed.clone(), self.name.clone(), url.clone());
            let (mut rows, earlier_values, listing, url, headers, body) = blocking(move || {
                let listing = Listing::of(&url, &headers, &body)?;
                let page = rows_at(rows_path.as_deref().or(listing.rows), &body)?;
                let rows = Delivery::read(reading.contract(), &input, page, reading.previous_time())?;
                let earlier_values = reading.value_hashes_before_drop(page).filter(|own| own.len() == rows.tags.len());
                anyhow::Ok((rows, earlier_values, listing, url, headers, body))
            })
            .await?;
            next = pager.next(&Page {
                url: &url,
                headers: &headers,
                body: &body,
                listing: &listing,
                rows: rows.received(),
            })?;
            if matches!(next, Next::Restart(_)) {
                continue;
            }
            ensure!(
                pages.insert(blake3::hash(&body)),
                "two pages are the same, so the server does not follow `paging`"
            );
            if feed.contract().key.is_empty() {
                rows.identify_by_values(feed.value_hashes(&rows.rows)?, &[], &mut seen);
                if let Some(values) = earlier_values {
                    let earlier_ids = ids_by_values(values, &[], &mut seen_before_drop);
                    feed.rename_ids(earlier_ids.into_iter().zip(rows.tags.iter().filter_map(|tag| tag.id)).collect())
                        .await?;
                }
            }
            sort.add(rows).await?;
            // A first page that is unchanged says nothing of the others, or of any rest of itself that was cut off.
            if requests == 1 && states_its_end && matches!(next, Next::End) {
                let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(str::to_owned);
                validators = Validators { etag: header(ETAG), last_modified: header(LAST_MODIFIED) };
            }
        }
        let is_whole = !matches!(next, Next::CutShort);
        ensure!(is_whole || !feed.is_trial(), CUT_SHORT);
        let closing = Delivery::empty(feed.contract());
        sort.finish(if validators == known { closing } else { closing.at(POSITION, &validators)? }).await?;
        Ok(is_whole)
    }

    /// For a body that ended only by its connection's closing. One that stops within a line must come alike twice.
    async fn confirmed(&self, feed: &Feed, url: &Url, mut body: Vec<u8>) -> anyhow::Result<Vec<u8>> {
        for _ in 0..MAX_REFETCHES {
            // JSON and the binary formats show by themselves whether they are whole.
            let is_table = !matches!(body.trim_ascii_start().first(), Some(b'{' | b'[')) && !body.contains(&0);
            if !is_table || matches!(body.last(), None | Some(b'\n' | b'\r')) {
                return Ok(body);
            }
            let again = read_body(self.fetch(feed, url, None).await?).await?;
            if std::mem::replace(&mut body, again) == body {
                return Ok(body);
            }
        }
        bail!("its replies state no length and stop within a line, each in another place, so they may be cut short")
    }

    async fn fetch(&self, feed: &Feed, url: &Url, known: Option<&Validators>) -> anyhow::Result<Response> {
        loop {
            let mut request = self.client.get(url.clone()).headers(self.headers.clone());
            let conditions = known
                .iter()
                .flat_map(|known| [(IF_NONE_MATCH, &known.etag), (IF_MODIFIED_SINCE, &known.last_modified)]);
            for (name, value) in conditions.filter_map(|(name, value)| Some((name, value.as_ref()?))) {
                request = request.header(name, value);
            }
            let response = request.send().await.map_err(|error| with_certificate_remedy(error.without_url().into()))?;
            let status = response.status();
            if status.is_success() || status == StatusCode::NOT_MODIFIED {
                return Ok(response);
            }
            let Some(wait) = retry_after(response.headers(), feed.now()).filter(|_| !feed.is_trial()) else {
                bail!(Refused(status));
            };
            feed.set_problem(
                Problem::SourceFailed,
                Some(format!("Its server answered {status}, and asked the edge to wait.")),
            );
            tokio::time::sleep(wait).await;
        }
    }
}

#[async_trait]
impl Source for PolledUrl {
    async fn run(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        loop {
            let started = feed.now();
            if self.poll(feed).await.with_context(|| self.name.clone())? {
                feed.caught_up(started).await?;
            } else {
                feed.set_problem(Problem::SourceFailed, Some(CUT_SHORT.into()));
            }
            tokio::time::sleep(self.interval).await;
        }
    }

    fn rest(&self) -> Duration {
        self.interval.min(Duration::from_secs(60))
    }
}

fn states_its_end(response: &Response) -> bool {
    response.version() >= Version::HTTP_2
        || [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|name| response.headers().contains_key(name))
}

fn rows_at<'a>(path: Option<&str>, body: &'a [u8]) -> anyhow::Result<&'a [u8]> {
    let Some(path) = path else { return Ok(body) };
    let rows = paging::json_at(body, path)?.with_context(|| format!("the reply has nothing at `{path}`"))?;
    Ok(rows.get().as_bytes())
}

fn retry_after(headers: &HeaderMap, now: i64) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let wait = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => Duration::from_micros(
            (DateTime::parse_from_rfc2822(text).ok()?.timestamp_micros() - now).max(0).cast_unsigned(),
        ),
    };
    Some(wait.clamp(Duration::from_secs(1), LONGEST_WAIT))
}

//! ZIP archives: which of their files hold data, and the bytes of each.

mod copies;
mod probe;
mod tables;

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use encoding_rs::Encoding;
use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use zip::{CompressionMethod, ZipArchive};

use self::probe::Probe;
use super::shapefile::{self, Shapefile};
use super::{Origin, Source, Wanted};
use crate::error::{FormatError, quoted};
use crate::limits::{MAX_ARCHIVE_TABLES, MAX_UNPACKED_BODY_BYTES};

pub(super) const PACKED_TWICE: &str = "this is an archive inside an archive; unpack the outer one";

/// Where one table is offered in several formats, the earliest here is read.
const DATA_EXTENSIONS: [&str; 24] = [
    "shp", "csv", "tsv", "tab", "psv", "geojson", "jsonl", "ndjson", "json", "parquet", "avro", "xlsx", "xlsm", "xlsb",
    "xls", "ods", "kml", "gml", "rss", "atom", "cap", "xml", "pb", "dat",
];
/// Files that are as often notes as tables.
const PLAIN_EXTENSIONS: [&str; 3] = ["txt", "log", ""];
const ARCHIVE_EXTENSIONS: [&str; 8] = ["zip", "kmz", "gz", "tgz", "bz2", "xz", "7z", "rar"];
const DOCUMENTATION_WORDS: [&str; 9] =
    ["readme", "leeme", "lisezmoi", "liesmich", "metadata", "dictionary", "datapackage", "codebook", "termsofuse"];
/// Only as a whole name, since `license_plates.csv` is data.
const DOCUMENTATION_NAMES: [&str; 7] = ["license", "licence", "copying", "changelog", "manifest", "schema", "notice"];
const WORKBOOK_PARTS: [&str; 4] =
    ["[Content_Types].xml", "xl/workbook.xml", "xl/workbook.bin", "META-INF/manifest.xml"];

pub(super) struct Archive {
    /// In order of name.
    members: Vec<Member>,
    /// By their names. `call_metadata.csv` may yet be a table.
    documentation: Vec<Member>,
}

/// A file that may be a table.
#[derive(Clone)]
struct Member {
    name: String,
    origin: Origin,
}

/// One packed file. The library's reader borrows its archive, so it cannot be kept from one chunk to the next.
#[derive(Debug)]
pub(crate) struct Entry {
    archive: Origin,
    start: u64,
    is_deflated: bool,
    packed_bytes: u64,
    bytes: u64,
    crc: u32,
}

impl Archive {
    /// `None` for what is a workbook, or too damaged to tell.
    pub fn open(origin: &Origin) -> Result<Option<Self>, FormatError> {
        let Some(mut input) = origin.seekable() else {
            return match Self::open(&Origin::Memory(origin.whole()?))? {
                Some(_) => Err(FormatError::new(PACKED_TWICE)),
                None => Ok(None),
            };
        };
        let length = input.seek(SeekFrom::End(0))?;
        let Ok(mut zip) = ZipArchive::new(BufReader::new(input)) else { return Ok(None) };
        // What was found is then an archive inside one that has lost its end.
        if zip.offset() != 0 {
            return Err(damaged("its list of files is missing"));
        }
        if WORKBOOK_PARTS.iter().any(|part| zip.index_for_name(part).is_some()) {
            return Ok(None);
        }
        let (mut files, mut other_names) = (Vec::new(), Vec::new());
        for index in 0..zip.len() {
            let file = zip.by_index_raw(index).map_err(damaged)?;
            let name = file.name().map_err(damaged)?.replace('\\', "/");
            let fault = |cause: &str| Err(FormatError::new(cause).in_member(&name));
            if file.is_dir() || is_clutter(&name) {
                continue;
            } else if ARCHIVE_EXTENSIONS.contains(&extension(&name).as_str()) {
                return fault(PACKED_TWICE);
            } else if !is_data(&name) && !shapefile::SIDECARS.contains(&extension(&name).as_str()) {
                other_names.push(name);
                continue;
            } else if file.encrypted() {
                return fault("it is locked with a password; unpack it, or pack it without one");
            } else if ![CompressionMethod::STORE, CompressionMethod::DEFLATE].contains(&file.compression()) {
                return fault("it is packed by another method than Deflate; unpack it, or pack it with `zip`");
            }
            let entry = Entry {
                archive: origin.clone(),
                start: file.data_start().ok_or_else(|| damaged("a file has no start"))?,
                is_deflated: file.compression() == CompressionMethod::DEFLATE,
                packed_bytes: file.compressed_size(),
                bytes: file.size(),
                crc: file.crc32(),
            };
            files.push((name, entry));
        }
        check_sizes(&files, length, matches!(origin, Origin::Memory(_)))?;
        let files = files.into_iter().map(|(name, entry)| Member { name, origin: Origin::Zipped(Arc::new(entry)) });
        Self::of(files.collect(), &other_names).map(Some)
    }

    fn of(mut files: Vec<Member>, other_names: &[String]) -> Result<Self, FormatError> {
        files.sort_by(|left, right| left.name.cmp(&right.name));
        let mut members = Vec::from_iter(files.iter().filter(|file| is_data(&file.name)).cloned());
        let has_a_table = members.iter().any(|member| !is_documentation(&member.name));
        if !has_a_table {
            members.retain(|member| !member.is_plain());
        }
        if members.is_empty() {
            let names = listed(files.iter().map(|file| &file.name).chain(other_names));
            let contents = if names.is_empty() { "it is empty".into() } else { format!("it holds {names}") };
            return Err(FormatError::new(format!("this ZIP archive has no table in a known format; {contents}")));
        }
        if members.len() > MAX_ARCHIVE_TABLES {
            return Err(FormatError::new(format!(
                "this ZIP archive has more than the limit of {MAX_ARCHIVE_TABLES} tables; unpack it"
            )));
        }
        for member in members.iter_mut().filter(|member| extension(&member.name) == "shp") {
            let sidecar = |extension: &str| {
                let name = format!("{}.{extension}", stem(&member.name));
                Ok(files.iter().find(|file| file.name.eq_ignore_ascii_case(&name)).map(|file| file.origin.clone()))
            };
            let shapefile = Shapefile::new(member.origin.clone(), sidecar);
            member.origin = Origin::Shapefile(Arc::new(shapefile.map_err(|error| error.in_member(&member.name))?));
        }
        let (documentation, members) =
            members.into_iter().partition(|member| has_a_table && is_documentation(&member.name));
        Ok(Self { members, documentation })
    }

    pub fn rows(mut self, wanted: &Wanted) -> Result<Box<dyn Source>, FormatError> {
        let has_the_columns =
            |probe: Probe| probe.has_required && probe.wanted_columns * 2 > wanted.columns.len().max(2);
        let is_a_table = |member: &Member| wanted.has_header && Probe::of(member, wanted).is_ok_and(has_the_columns);
        self.members.extend(self.documentation.into_iter().filter(is_a_table));
        self.members.sort_by(|left, right| left.name.cmp(&right.name));
        tables::open(self.members, wanted)
    }

    /// Notes that lie beside a table say nothing of its encoding.
    pub fn guess_encoding(&self) -> Option<&'static Encoding> {
        let is_all_plain = self.members.iter().all(Member::is_plain);
        let mut tables = self.members.iter().filter(|member| is_all_plain || !member.is_plain());
        tables.find_map(|member| member.origin.guess_encoding().ok().flatten())
    }
}

impl Member {
    fn is_plain(&self) -> bool {
        is_plain(&self.name)
    }
}

/// A number ends the name of a part or of a rotated log, as in `calls.csv.1`.
fn is_plain(path: &str) -> bool {
    let extension = extension(path);
    PLAIN_EXTENSIONS.contains(&extension.as_str()) || extension.bytes().all(|byte| byte.is_ascii_digit())
}

/// The sizes are those that the archive states, and [`Checked`] holds each file to its own.
fn check_sizes(files: &[(String, Entry)], length: u64, is_held_whole: bool) -> Result<(), FormatError> {
    let total = |size: fn(&Entry) -> u64| files.iter().map(|(_, entry)| u128::from(size(entry))).sum::<u128>();
    if total(|entry| entry.packed_bytes) > u128::from(length) {
        return Err(damaged("its files overlap"));
    }
    if is_held_whole && total(|entry| entry.bytes) > MAX_UNPACKED_BODY_BYTES as u128 {
        let limit = MAX_UNPACKED_BODY_BYTES >> 20;
        return Err(FormatError::new(format!(
            "this ZIP archive unpacks to more than the limit of {limit} MiB; split it"
        )));
    }
    Ok(())
}

fn damaged(cause: impl std::fmt::Display) -> FormatError {
    FormatError::new(format!("this ZIP archive is damaged or cut short ({cause}); fetch it again"))
}

fn listed<'a>(mut names: impl Iterator<Item = &'a String>) -> String {
    const SHOWN_NAMES: usize = 6;
    let shown = Vec::from_iter(names.by_ref().take(SHOWN_NAMES).map(|name| quoted(name))).join(", ");
    if names.next().is_some() { format!("{shown}, ...") } else { shown }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// With its folders.
fn stem(path: &str) -> &str {
    path.rsplit_once('.').filter(|(_, extension)| !extension.contains('/')).map_or(path, |(stem, _)| stem)
}

fn extension(path: &str) -> String {
    path[stem(path).len()..].trim_start_matches('.').to_ascii_lowercase()
}

/// What operating systems and editors leave in a folder.
fn is_clutter(path: &str) -> bool {
    path.split('/').any(|part| part == "__MACOSX") || file_name(path).starts_with(['.', '~'])
}

fn is_data(path: &str) -> bool {
    // Such as `zones.shp.xml`, which describes `zones.shp`.
    let is_metadata = extension(path) == "xml" && ["shp", "aux", "iso"].contains(&extension(stem(path)).as_str());
    !is_metadata && (is_plain(path) || DATA_EXTENSIONS.contains(&extension(path).as_str()))
}

fn is_documentation(path: &str) -> bool {
    let name = stem(file_name(path)).to_lowercase().replace(['_', '-', ' '], "");
    DOCUMENTATION_NAMES.contains(&name.as_str()) || DOCUMENTATION_WORDS.iter().any(|word| name.contains(word))
}

impl Entry {
    pub(super) fn reader(&self) -> io::Result<Box<dyn Read + Send>> {
        let mut archive = self.archive.seekable().ok_or(io::ErrorKind::Unsupported)?;
        archive.seek(SeekFrom::Start(self.start))?;
        let packed = archive.take(self.packed_bytes);
        let unpacked: Box<dyn Read + Send> =
            if self.is_deflated { Box::new(DeflateDecoder::new(packed)) } else { Box::new(packed) };
        Ok(Box::new(Checked { input: CrcReader::new(unpacked), bytes_left: self.bytes, crc: self.crc }))
    }
}

/// Fails unless a file has the size and the checksum that its archive states.
struct Checked {
    input: CrcReader<Box<dyn Read + Send>>,
    bytes_left: u64,
    crc: u32,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mismatch = || io::Error::other("it does not match its size and checksum, so the archive is damaged");
        let length = self.input.read(buffer)?;
        self.bytes_left = self.bytes_left.checked_sub(length as u64).ok_or_else(mismatch)?;
        let has_ended = length == 0 && !buffer.is_empty();
        if has_ended && (self.bytes_left > 0 || self.input.crc().sum() != self.crc) {
            return Err(mismatch());
        }
        Ok(length)
    }
}

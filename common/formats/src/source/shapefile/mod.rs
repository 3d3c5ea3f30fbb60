//! Shapefiles. Each shape and its attributes are spelled as a JSON object, with the shape as `geometry`.

mod dbf;
mod error;
mod shapes;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use serde_json::Value;

use self::dbf::Dbf;
use self::error::FeatureError;
use self::shapes::Shapes;
use super::json::Picker;
use super::{Layout, Origin, Source, Wanted, encoding};
use crate::crs::{Conversion, Crs, REPROJECT, is_on_earth};
use crate::error::{FormatError, quoted};
use crate::geojson::{self, GEOMETRY};
use crate::record::Record;

pub(super) const MAGIC: &[u8] = &[0, 0, 0x27, 0x0a];
/// The extensions of the files that are read with a `.shp`.
pub(super) const SIDECARS: [&str; 4] = ["dbf", "shx", "prj", "cpg"];
/// Indexes and descriptions that programs leave beside one.
const UNREAD_SIDECARS: [&str; 9] = ["sbn", "sbx", "qix", "qmd", "qpj", "qml", "cst", "fix", "shp.xml"];

/// The files that are read with a `.shp`. Any other file has none.
pub fn sidecars_of(path: &Path) -> Vec<PathBuf> {
    let is_shp = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("shp"));
    SIDECARS.iter().filter(|_| is_shp).filter_map(|extension| sibling(path, extension)).collect()
}

/// Whether a file belongs to a Shapefile beside it, and so is no input by itself.
pub fn is_sidecar(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let extension = SIDECARS.iter().chain(&UNREAD_SIDECARS).find(|known| name.ends_with(&format!(".{known}")));
    extension.is_some_and(|extension| {
        let path = if extension.contains('.') { path.with_extension("") } else { path.to_owned() };
        sibling(&path, "shp").is_some()
    })
}

fn sibling(path: &Path, extension: &str) -> Option<PathBuf> {
    let spellings = [extension.to_owned(), extension.to_ascii_uppercase()];
    spellings.into_iter().map(|extension| path.with_extension(extension)).find(|path| fs::metadata(path).is_ok())
}

#[derive(Debug)]
pub(crate) struct Shapefile {
    shp: Origin,
    dbf: Origin,
    shx: Option<Origin>,
    prj: Option<Origin>,
    cpg: Option<Origin>,
}

impl Shapefile {
    pub(super) fn beside(path: &Path, shp: Origin) -> Result<Self, FormatError> {
        let open = |path| Ok(Origin::File(Arc::new(File::open(path)?)));
        Self::new(shp, |extension| sibling(path, extension).map(open).transpose())
    }

    /// `sidecar` finds the file with an extension.
    pub(super) fn new(
        shp: Origin,
        sidecar: impl Fn(&str) -> Result<Option<Origin>, FormatError>,
    ) -> Result<Self, FormatError> {
        let dbf = sidecar("dbf")?.ok_or_else(|| {
            FormatError::new(
                "this Shapefile has no .dbf beside it, which holds its columns; keep its .shp, .dbf and .prj in one \
                 folder, or send them as one ZIP archive",
            )
        })?;
        Ok(Self { shp, dbf, shx: sidecar("shx")?, prj: sidecar("prj")?, cpg: sidecar("cpg")? })
    }

    pub(super) fn open(&self, wanted: &Wanted) -> Result<Box<dyn Source>, FormatError> {
        let attributes = Dbf::new(self.dbf.whole()?)?;
        let encoding = match wanted.encoding {
            Some(stated) => stated,
            None => self.own_encoding(&attributes)?.unwrap_or(UTF_8),
        };
        let shapes = Shapes::new(self.shp.whole()?, self.shx.as_ref().map(Origin::whole).transpose()?)?;
        if shapes.len() != attributes.len() {
            return Err(FormatError::new(format!(
                "the .shp has {} shapes, and the .dbf has {} records; they are not from one export",
                shapes.len(),
                attributes.len()
            )));
        }
        let wants_shapes = wanted.columns.is_empty() || wanted.names().any(reads_geometry);
        Ok(Box::new(Features {
            keys: attributes.keys(encoding)?,
            coordinates: if wants_shapes { self.coordinates(wanted)? } else { Coordinates::Unwanted },
            attributes,
            shapes,
            encoding,
            next: 0,
            picker: Picker::new(wanted)?,
        }))
    }

    pub(super) fn guess_encoding(&self) -> Result<Option<&'static Encoding>, FormatError> {
        let attributes = Dbf::new(self.dbf.whole()?)?;
        Ok(if self.own_encoding(&attributes)?.is_some() { None } else { encoding::guess(&attributes.sample()) })
    }

    fn own_encoding(&self, attributes: &Dbf) -> Result<Option<&'static Encoding>, FormatError> {
        let Some(label) = text_of(self.cpg.as_ref())? else { return Ok(attributes.encoding()) };
        // Such as `UTF-8`, `1252`, `ANSI 1256` or `88591`.
        let number = label.trim_start_matches(|character: char| !character.is_ascii_digit());
        let iso_part = number.strip_prefix("8859").map(|part| format!("iso-8859-{}", part.trim_matches(['-', '_'])));
        let labelled = Encoding::for_label_no_replacement(iso_part.as_ref().unwrap_or(&label).as_bytes());
        Ok(labelled.or_else(|| codepage::to_encoding_no_replacement(number.parse().ok()?)))
    }

    fn coordinates(&self, wanted: &Wanted) -> Result<Coordinates, FormatError> {
        let stated = text_of(self.prj.as_ref())?.map(|wkt| {
            let conversion = Crs::from_wkt(&wkt).and_then(|crs| Conversion::between(crs, wanted.crs.clone()));
            conversion.map_err(|cause| (wkt.split('"').nth(1).unwrap_or(&wkt).to_owned(), cause))
        });
        match stated {
            Some(Ok(Some(conversion))) => Ok(Coordinates::Converted(conversion)),
            None | Some(Err(_)) if wanted.crs.is_some() => Ok(Coordinates::OnContractsGrid),
            None | Some(Ok(None)) => Ok(Coordinates::Degrees),
            Some(Err((name, cause))) => Err(FormatError::new(format!(
                "its .prj names {}, and {cause}; {REPROJECT}, or give a contract's point field its `crs`",
                quoted(&name)
            ))),
        }
    }
}

fn reads_geometry(path: &str) -> bool {
    path.split('.').next().is_some_and(|top| super::same_name(top, GEOMETRY))
}

/// An empty file counts as none.
fn text_of(sidecar: Option<&Origin>) -> Result<Option<String>, FormatError> {
    let text = sidecar.map(Origin::whole).transpose()?.map(|bytes| UTF_8.decode(&bytes).0.into_owned());
    Ok(text.map(|text| text.trim_end_matches('\0').trim().to_owned()).filter(|text| !text.is_empty()))
}

enum Coordinates {
    Unwanted,
    Degrees,
    Converted(Conversion),
    OnContractsGrid,
}

struct Features {
    shapes: Shapes,
    attributes: Dbf,
    /// The columns' names, as JSON.
    keys: Vec<String>,
    encoding: &'static Encoding,
    coordinates: Coordinates,
    next: usize,
    picker: Picker,
}

impl Features {
    fn geometry(&self, index: usize) -> Result<Value, FeatureError> {
        let mut geometry = self.shapes.geometry(index)?;
        // An outline of the whole world passes its edges by a rounding error.
        let in_degrees = |(x, y): (f64, f64)| is_on_earth((x * 0.999_999, y * 0.999_999)).then_some((x, y));
        match &self.coordinates {
            _ if geometry.is_null() => {}
            Coordinates::Unwanted | Coordinates::OnContractsGrid => {}
            Coordinates::Degrees => {
                geojson::map_positions(&mut geometry, &in_degrees).ok_or(FeatureError::NotInDegrees)?
            }
            Coordinates::Converted(conversion) => {
                conversion.apply_to_geometry(&mut geometry).ok_or(FeatureError::OutsideGrid)?;
            }
        }
        Ok(geometry)
    }

    fn spell(&self, index: usize) -> Result<String, FeatureError> {
        let values = self.attributes.values(index, self.encoding)?;
        let members = String::from_iter(self.keys.iter().zip(values).map(|(key, value)| format!("{key}:{value},")));
        let geometry = match self.geometry(index) {
            Err(_) if matches!(self.coordinates, Coordinates::Unwanted) => Value::Null,
            other => other?,
        };
        Ok(format!("{{{members}\"{GEOMETRY}\":{geometry}}}"))
    }
}

impl Source for Features {
    fn next(&mut self, record: &mut Record) -> Result<bool, FormatError> {
        // A deleted record keeps its shape, which must not pass to the next.
        let Some(index) = (self.next..self.shapes.len()).find(|&index| !self.attributes.is_deleted(index)) else {
            return Ok(false);
        };
        self.next = index + 1;
        match self.spell(index) {
            Ok(json) => self.picker.pick_row(self.next as u64, &json, record),
            Err(damage) => record.start_damaged(self.next as u64, &[], damage.to_string()),
        }
        Ok(true)
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Objects(&self.picker)
    }
}

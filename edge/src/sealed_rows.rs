//! Rows as a sort may spill them: each sealed whole, under a key that is never written down.

use std::sync::Arc;

use anyhow::Context;
use arrow::array::{ArrayRef, AsArray, BinaryArray};
use arrow::datatypes::Schema;
use arrow::row::{RowConverter, SortField};
use citypro_crypto::cipher::Cipher;
use citypro_crypto::random::random_bytes;

pub struct RowSeal {
    converter: RowConverter,
    cipher: Cipher,
}

impl RowSeal {
    pub fn new(schema: &Schema) -> anyhow::Result<Self> {
        let fields = schema.fields().iter().map(|field| SortField::new(field.data_type().clone()));
        Ok(Self { converter: RowConverter::new(fields.collect())?, cipher: Cipher::with_key(random_bytes()?) })
    }

    pub fn seal(&self, columns: &[ArrayRef]) -> anyhow::Result<ArrayRef> {
        let rows = self.converter.convert_columns(columns)?;
        let sealed = rows.iter().map(|row| self.cipher.encrypt(row.data())).collect::<Result<Vec<_>, _>>()?;
        Ok(Arc::new(BinaryArray::from_iter_values(sealed)))
    }

    pub fn open(&self, sealed: &ArrayRef) -> anyhow::Result<Vec<ArrayRef>> {
        let rows = sealed.as_binary::<i32>().iter().map(|row| self.cipher.decrypt(row?));
        let (rows, parser) =
            (rows.collect::<Option<Vec<_>>>().context("a sort's file is damaged")?, self.converter.parser());
        Ok(self.converter.convert_rows(rows.iter().map(|row| parser.parse(row)))?)
    }
}

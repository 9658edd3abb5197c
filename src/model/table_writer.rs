//! Encodes a table field by field, without building a [`Table`](super::Table).

use super::table::RawValue;
use super::{Result, Value, Writer};

/// Appends a table's fields. It does not check for duplicate names or the nesting depth.
pub(crate) struct TableWriter<'a>(pub(super) &'a mut Vec<u8>);

/// Appends values: an array's items, or the one value of a field.
pub(crate) struct ValueWriter<'a>(&'a mut Vec<u8>);

impl TableWriter<'_> {
    /// Writes `name`. The caller must then write exactly one value.
    #[inline]
    pub fn begin_field(&mut self, name: impl AsRef<[u8]>) -> Result<ValueWriter<'_>> {
        Writer(self.0).write_short_string("a header or argument name", name.as_ref())?;
        Ok(ValueWriter(self.0))
    }

    /// Copies those of `fields` whose name `is_removed` rejects.
    pub fn copy_fields_except<'a>(
        &mut self,
        fields: impl Iterator<Item = (&'a [u8], RawValue<'a>)>,
        is_removed: impl Fn(&[u8]) -> bool,
    ) -> Result<()> {
        for (name, value) in fields.filter(|(name, _)| !is_removed(name)) {
            self.begin_field(name)?.write_raw(value);
        }
        Ok(())
    }
}

impl ValueWriter<'_> {
    pub fn write_value(&mut self, value: impl Into<Value>) -> Result<()> {
        value.into().encode(self.0, 0)
    }

    #[inline]
    pub fn write_raw(&mut self, value: RawValue<'_>) {
        value.encode(self.0);
    }

    #[inline]
    pub fn write_text(&mut self, text: impl AsRef<[u8]>) {
        self.write_raw(RawValue::from_text(text.as_ref()));
    }

    pub fn write_array(
        &mut self,
        write_items: impl FnOnce(&mut ValueWriter<'_>) -> Result<()>,
    ) -> Result<()> {
        self.0.push(b'A');
        Writer(self.0).write_length_prefixed(|output| write_items(&mut ValueWriter(output)))
    }

    pub fn write_table(
        &mut self,
        write_fields: impl FnOnce(&mut TableWriter<'_>) -> Result<()>,
    ) -> Result<()> {
        self.0.push(b'F');
        Writer(self.0).write_length_prefixed(|output| write_fields(&mut TableWriter(output)))
    }
}

#[cfg(test)]
mod tests {
    use crate::model::{Envelope, Properties, Table, Value};

    fn create_properties(headers: Option<Table>) -> Properties {
        Properties {
            content_type: Some("text/plain".into()),
            headers,
            delivery_mode: Some(2),
            expiration: Some("5".into()),
            timestamp: Some(7),
            cluster_id: Some("cluster".into()),
            ..Properties::default()
        }
    }

    #[test]
    fn copied_fields_keep_every_value_type_and_the_other_properties() {
        let kept = Table::new()
            .with("void", Value::Void)
            .with("flag", true)
            .with("short", 3_i16)
            .with("float", 1.5_f32)
            .with("decimal", Value::Decimal { scale: 1, digits: 15 })
            .with("time", Value::Timestamp(9))
            .with("text", "value")
            .with("bytes", Value::Bytes(vec![0, 255]))
            .with("array", vec![Value::Table(Table::new().with("nested", 1))]);
        let properties = create_properties(Some(kept.clone().with("removed", 1)));
        let original = Envelope::new(b"exchange", b"key", &properties, b"body").unwrap();
        let copy = original.with_headers(|headers| {
            headers.copy_fields_except(original.properties().headers(), |name| name == b"removed")
        });
        assert_eq!(copy, Envelope::new(b"exchange", b"key", &create_properties(Some(kept)), b"body"));
    }

    #[test]
    fn rerouted_copy_gains_headers_and_loses_its_expiration() {
        let original = Envelope::new(b"exchange", b"key", &create_properties(None), b"body").unwrap();
        let copy = original.reroute_with_headers(b"other", b"", |headers| {
            headers.begin_field("array")?.write_array(|items| {
                items.write_text("text");
                items.write_table(|fields| fields.begin_field("count")?.write_value(1_i64))
            })
        });
        let items = vec!["text".into(), Table::new().with("count", 1_i64).into()];
        let expected =
            Properties { expiration: None, ..create_properties(Some(Table::new().with("array", items))) };
        assert_eq!(copy, Envelope::new(b"other", b"", &expected, b"body"));
    }
}

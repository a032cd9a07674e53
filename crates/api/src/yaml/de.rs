//! Trees to Rust types, with the position of whatever does not fit.

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

use super::{Content, Error, Node};

impl serde::de::Error for Error {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self { position: None, message: message.to_string() }
    }
}

impl Node {
    fn locate<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        result.map_err(|error| Error { position: error.position.or(Some(self.at)), ..error })
    }

    fn fields(&self) -> MapDeserializer<'_, impl Iterator<Item = (&str, &Node)>, Error> {
        MapDeserializer::new(self.entries().iter().map(|entry| (&*entry.key, &entry.value)))
    }
}

impl<'de> IntoDeserializer<'de, Error> for &'de Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Go reads null as an empty list or map.
macro_rules! null_is_empty {
    ($($method:ident($($unused:ty),*) => $visit:ident($empty:expr);)*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $unused,)* visitor: V) -> Result<V::Value, Error> {
            if self.is_null() { self.locate(visitor.$visit($empty(self))) } else { self.deserialize_any(visitor) }
        }
    )*};
}

impl<'de> Deserializer<'de> for &'de Node {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.locate(match &self.content {
            Content::List(items) => SeqDeserializer::new(items.iter()).deserialize_any(visitor),
            Content::Map(_) => visitor.visit_map(self.fields()),
            _ => self.to_value().deserialize_any(visitor).map_err(serde::de::Error::custom),
        })
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.text() {
            Some(text) => self.locate(visitor.visit_str(text)),
            None if self.is_null() => self.locate(visitor.visit_str("")),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.locate(match self.text() {
            Some(variant) => visitor.visit_enum(variant.into_deserializer()),
            None => visitor.visit_enum(MapAccessDeserializer::new(self.fields())),
        })
    }

    null_is_empty! {
        deserialize_seq() => visit_seq(|node: &'de Node| SeqDeserializer::new(node.items().iter()));
        deserialize_map() => visit_map(Node::fields);
        deserialize_struct(&'static str, &'static [&'static str]) => visit_map(Node::fields);
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct
        identifier ignored_any
    }
}

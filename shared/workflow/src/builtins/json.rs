//! JSON, in and out of a program.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use boa_engine::builtins::error::Error;
use boa_engine::object::builtins::{JsArray, JsMap, JsSet};
use boa_engine::{
    Context, JsArgs, JsNativeError, JsObject, JsResult, JsString, JsValue, NativeFunction, js_string,
};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::Invocation;
use super::arrays::checked_length;
use crate::meter::{self, check_string_length};

/// The largest whole number that JavaScript holds exactly.
const EXACT_MAX: u64 = (1 << 53) - 1;
/// Every whole number with fewer digits fits in 64 bits.
const LONG_DIGITS: usize = 19;
/// As deep as `serde_json` reads.
const DEPTH_MAX: usize = 127;

/// Boa's own `JSON.stringify`, which the program cannot replace.
struct Stringify(JsObject);

pub(super) fn remember_original(context: &mut Context) -> JsResult<()> {
    let original = context.intrinsics().objects().json().get(js_string!("stringify"), context)?;
    let original = Stringify(original.to_object(context)?);
    context.insert_data(original);
    Ok(())
}

/// A tool's result: parsed if it is JSON, and otherwise the text. A whole number that JavaScript would round,
/// such as a long id, is given as a string.
pub(crate) fn read_result(text: &str, context: &mut Context) -> JsValue {
    read(&quote_long_integers(text), true, context).unwrap_or_else(|_| js_string!(text).into())
}

/// `serde_json` rounds a whole number beyond 64 bits before a visitor sees it. What is not JSON stays so.
fn quote_long_integers(text: &str) -> Cow<'_, str> {
    let (bytes, mut quoted, mut copied, mut at) = (text.as_bytes(), String::new(), 0_usize, 0_usize);
    while at < bytes.len() {
        let start = at;
        at += 1;
        if bytes[start] == b'"' {
            while at < bytes.len() && bytes[at] != b'"' {
                at += if bytes[at] == b'\\' { 2 } else { 1 };
            }
            at += 1;
        } else if matches!(bytes[start], b'-' | b'0'..=b'9') {
            while matches!(bytes.get(at), Some(b'0'..=b'9' | b'+' | b'-' | b'.' | b'e' | b'E')) {
                at += 1;
            }
            let number = &text[start..at];
            let digits = number.strip_prefix('-').unwrap_or(number);
            if digits.len() >= LONG_DIGITS
                && digits.bytes().all(|byte| byte.is_ascii_digit())
                && !digits.starts_with('0')
                && !text[at..].trim_start().starts_with(':')
            {
                quoted.extend([&text[copied..start], "\"", number, "\""]);
                copied = at;
            }
        }
    }
    if quoted.is_empty() { Cow::Borrowed(text) } else { Cow::Owned(quoted + &text[copied..]) }
}

fn read(text: &str, keeps_digits: bool, context: &mut Context) -> serde_json::Result<JsValue> {
    let mut reader = serde_json::Deserializer::from_str(text);
    let value = Builder { context, keeps_digits }.deserialize(&mut reader)?;
    reader.end().map(|()| value)
}

/// Builds JavaScript values as they are read, which keeps the order of keys and lets the meter stop it.
struct Builder<'a> {
    context: &'a mut Context,
    keeps_digits: bool,
}

impl Builder<'_> {
    fn inner(&mut self) -> Builder<'_> {
        Builder { context: self.context, keeps_digits: self.keeps_digits }
    }

    fn whole_number(&self, number: i128) -> JsValue {
        match self.keeps_digits && number.unsigned_abs() > EXACT_MAX.into() {
            true => js_string!(number.to_string()).into(),
            false => i32::try_from(number).map_or_else(|_| (number as f64).into(), JsValue::from),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Builder<'_> {
    type Value = JsValue;

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<JsValue, D::Error> {
        meter::check(self.context).map_err(de::Error::custom)?;
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder<'_> {
    type Value = JsValue;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<JsValue, E> {
        Ok(JsValue::null())
    }

    fn visit_bool<E>(self, value: bool) -> Result<JsValue, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<JsValue, E> {
        Ok(self.whole_number(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<JsValue, E> {
        Ok(self.whole_number(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<JsValue, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<JsValue, E> {
        Ok(js_string!(value).into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut reader: A) -> Result<JsValue, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = reader.next_element_seed(self.inner())? {
            items.push(item);
        }
        Ok(JsArray::from_iter(items, self.context).into())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut reader: A) -> Result<JsValue, A::Error> {
        let object = boa_engine::object::ObjectInitializer::new(self.context).build();
        while let Some(key) = reader.next_key::<String>()? {
            let value = reader.next_value_seed(self.inner())?;
            object.create_data_property(js_string!(key), value, self.context).map_err(de::Error::custom)?;
        }
        Ok(object.into())
    }
}

/// `JSON.parse`. Boa's compiles the text as a script, which takes a hundred times its size in memory.
pub(super) fn parse(call: &Invocation, context: &mut Context) -> JsResult<JsValue> {
    let text = call.argument(0).to_string(context)?.to_std_string_lossy();
    let value = read(&text, false, context);
    meter::check(context)?;
    let value =
        value.map_err(|error| JsNativeError::syntax().with_message(format!("Invalid JSON: {error}")))?;
    let Some(reviver) = call.argument(1).as_callable() else { return Ok(value) };
    let holder = JsObject::with_object_proto(context.intrinsics());
    holder.create_data_property(js_string!(), value, context)?;
    revive(&holder, js_string!(), &reviver, context)
}

fn revive(holder: &JsObject, key: JsString, reviver: &JsObject, context: &mut Context) -> JsResult<JsValue> {
    meter::check(context)?;
    let value = holder.get(key.clone(), context)?;
    if let Some(object) = value.as_object() {
        for key in object.own_property_keys(context)? {
            let name = JsValue::from(&key).to_string(context)?;
            if object.is_array() && name == "length" {
                continue;
            }
            match revive(&object, name, reviver, context)? {
                revived if revived.is_undefined() => object.delete_property_or_throw(key, context)?,
                revived => object.create_data_property(key, revived, context)?,
            };
        }
    }
    reviver.call(&holder.clone().into(), &[key.into(), value], context)
}

/// A value as JSON. `None` for one that JSON cannot hold, such as `undefined`.
pub(crate) fn write(value: &JsValue, context: &mut Context) -> JsResult<Option<String>> {
    let replacer =
        NativeFunction::from_fn_ptr(|_, pair, context| spell_out(pair.get_or_undefined(1), context));
    let replacer = replacer.to_js_function(context.realm()).into();
    let text = write_within_limits(value, Some(replacer), &JsValue::undefined(), context)?;
    Ok(text.as_string().map(|text| text.to_std_string_lossy()))
}

/// What the model reads of a value: a string or an error as its text, and anything else as JSON.
pub(crate) fn write_result(value: &JsValue, context: &mut Context) -> JsResult<Option<String>> {
    match spell_out(value, context)?.as_string() {
        Some(text) => Ok(Some(text.to_std_string_lossy())),
        None => write(value, context),
    }
}

/// JSON would make `{}` of each of these, and so lose it without a word.
fn spell_out(value: &JsValue, context: &mut Context) -> JsResult<JsValue> {
    let Some(object) = value.as_object() else { return Ok(value.clone()) };
    let items = RefCell::new(Vec::new());
    if object.is::<Error>() {
        Ok(value.to_string(context)?.into())
    } else if value.is_promise() {
        Err(JsNativeError::typ().with_message("A promise stands where a value should: `await` it").into())
    } else if let Ok(set) = JsSet::from_object(object.clone()) {
        set.for_each_native(|item| {
            items.borrow_mut().push((item, JsValue::undefined()));
            Ok(())
        })?;
        Ok(JsArray::from_iter(items.take().into_iter().map(|(item, _)| item), context).into())
    } else if let Ok(map) = JsMap::from_object(object) {
        map.for_each_native(|key, item| {
            items.borrow_mut().push((key, item));
            Ok(())
        })?;
        let pair = |(key, item)| JsArray::from_iter([key, item], context).into();
        let pairs: Vec<JsValue> = items.take().into_iter().map(pair).collect();
        Ok(JsArray::from_iter(pairs, context).into())
    } else {
        Ok(value.clone())
    }
}

/// `JSON.stringify`.
pub(super) fn stringify(call: &Invocation, context: &mut Context) -> JsResult<JsValue> {
    let (value, replacer, indent) = (call.argument(0), call.argument(1), call.argument(2));
    if !replacer.as_object().is_some_and(|keys| keys.is_array()) {
        return write_within_limits(value, replacer.as_callable(), indent, context);
    }
    // A list of keys leaves no room for our replacer, so it is applied to a copy that is known to fit.
    checked_length(replacer, context)?;
    let Some(whole) = write_within_limits(value, None, indent, context)?.as_string() else {
        return Ok(JsValue::undefined());
    };
    let copy = read(&whole.to_std_string_lossy(), false, context).unwrap_or_default();
    call.original.call(call.this, &[copy, replacer.clone(), indent.clone()], context)
}

/// How much has been written, and the objects that are still open.
#[derive(Default)]
struct Written {
    length: usize,
    path: Vec<JsObject>,
}

/// A value that holds the same array twice, forty times over, is small until it is written. So a replacer of
/// ours counts what is written, after the program's own.
fn write_within_limits(
    value: &JsValue,
    replacer: Option<JsObject>,
    indent: &JsValue,
    context: &mut Context,
) -> JsResult<JsValue> {
    let count = |holder: &JsValue, pair: &[JsValue], replacer: &Option<JsObject>, context: &mut Context| {
        meter::check(context)?;
        let value = match replacer {
            Some(replacer) => replacer.call(holder, pair, context)?,
            None => pair.get_or_undefined(1).clone(),
        };
        let holder = holder.as_object();
        let length = |value: &JsValue| value.as_string().map_or(0, |text| text.len());
        let key_length = if holder.as_ref().is_some_and(JsObject::is_array) {
            0
        } else {
            length(pair.get_or_undefined(0))
        };
        if value.as_object().is_some_and(|object| object.is_array()) {
            checked_length(&value, context)?;
        }
        let Some(written) = context.get_data::<Rc<RefCell<Written>>>() else { return Ok(value) };
        let Written { length: total, path } = &mut *written.borrow_mut();
        while path.pop_if(|open| Some(&*open) != holder.as_ref()).is_some() {}
        *total += key_length + length(&value) + 2;
        path.extend(value.as_object());
        if path.len() > DEPTH_MAX {
            return Err(meter::too_large("The depth of this value", DEPTH_MAX, "levels"));
        }
        check_string_length(*total).map(|()| value)
    };
    let count =
        NativeFunction::from_copy_closure_with_captures(count, replacer).to_js_function(context.realm());
    let original = context.get_data::<Stringify>().ok_or_else(JsNativeError::error)?.0.clone();
    // A `toJSON` may call this again.
    let outer = context.insert_data(Rc::<RefCell<Written>>::default());
    let text = original.call(&JsValue::undefined(), &[value.clone(), count.into(), indent.clone()], context);
    if let Some(outer) = outer {
        context.insert_data(*outer);
    }
    text
}

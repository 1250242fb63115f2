//! Guards for arrays. An array can claim a length of billions and take no memory, until a method walks it.

use boa_engine::object::builtins::JsArray;
use boa_engine::{
    Context, JsArgs, JsNativeError, JsObject, JsResult, JsString, JsValue, NativeFunction, js_string,
};

use super::strings::check_search;
use super::{Guard, Invocation};
use crate::meter::{self, check_array_length, check_string_length};

pub(super) fn guard_of(name: &str) -> Guard {
    match name {
        "concat" => concat,
        "flat" => |call, context| {
            let depth =
                if call.argument(0).is_undefined() { 1.0 } else { call.argument(0).to_number(context)? };
            flatten(call.this, depth, context)
        },
        "flatMap" => flat_map,
        "join" => join,
        // Its first argument is a locale, and no separator.
        "toLocaleString" => |call, context| join(&Invocation { arguments: &[], ..*call }, context),
        "sort" | "toSorted" => sort,
        "includes" | "indexOf" | "lastIndexOf" => |call, context| {
            let sought = call.argument(0).as_string().map_or(0, |text| text.len());
            check_search(checked_length(call.this, context)?, sought)?;
            call.proceed(context)
        },
        _ => |call, context| {
            checked_length(call.this, context)?;
            call.proceed(context)
        },
    }
}

/// The `length` of anything. It must be a plain value, since a getter could give the method another.
pub(super) fn length_of(value: &JsValue, context: &mut Context) -> JsResult<usize> {
    let Some(object) = value.as_object() else { return Ok(value.as_string().map_or(0, |text| text.len())) };
    let key = js_string!("length");
    if object.is_array() {
        return Ok(object.get(key, context)?.to_length(context)? as usize);
    }
    let mut chain = std::iter::successors(Some(object), JsObject::prototype);
    let Some(property) = chain.find_map(|it| it.borrow().properties().get(&key.clone().into())) else {
        return Ok(0);
    };
    let plain = property.value().filter(|length| !length.is_object());
    let plain = plain.ok_or_else(|| JsNativeError::typ().with_message("`length` must be a plain number"))?;
    Ok(plain.to_length(context)? as usize)
}

pub(super) fn checked_length(value: &JsValue, context: &mut Context) -> JsResult<usize> {
    let length = length_of(value, context)?;
    check_array_length(length).map(|()| length)
}

pub(super) fn from(call: &Invocation, context: &mut Context) -> JsResult<JsValue> {
    checked_length(call.argument(0), context)?;
    call.proceed(context)
}

pub(super) fn apply(call: &Invocation, context: &mut Context) -> JsResult<JsValue> {
    checked_length(call.argument(1), context)?;
    call.proceed(context)
}

fn concat(call: &Invocation, context: &mut Context) -> JsResult<JsValue> {
    let mut total = 0;
    for value in [call.this].into_iter().chain(call.arguments).filter(|value| value.is_object()) {
        total += length_of(value, context)?;
        check_array_length(total)?;
    }
    call.proceed(context)
}

fn join(call: &Invocation, context: &mut Context) -> JsResult<JsValue> {
    let (array, length) = (call.this.to_object(context)?, checked_length(call.this, context)?);
    let separator = call.argument(0);
    let separator = if separator.is_undefined() { js_string!(",") } else { separator.to_string(context)? };
    let mut joined: Vec<u16> = Vec::new();
    for index in 0..length {
        meter::check(context)?;
        if index > 0 {
            joined.extend(separator.iter());
        }
        let item = array.get(index, context)?;
        if !item.is_null_or_undefined() {
            joined.extend(item.to_string(context)?.iter());
        }
        check_string_length(joined.len())?;
    }
    Ok(JsString::from(&joined[..]).into())
}

/// The usual order, as a function that reads the meter, since comparing long strings takes long.
fn sort(call: &Invocation, context: &mut Context) -> JsResult<JsValue> {
    checked_length(call.this, context)?;
    if !call.argument(0).is_undefined() {
        return call.proceed(context);
    }
    let compare = NativeFunction::from_fn_ptr(|_, pair, context| {
        meter::check(context)?;
        let first = pair.get_or_undefined(0).to_string(context)?;
        Ok((first.cmp(&pair.get_or_undefined(1).to_string(context)?) as i32).into())
    });
    call.original.call(call.this, &[compare.to_js_function(context.realm()).into()], context)
}

fn flat_map(call: &Invocation, context: &mut Context) -> JsResult<JsValue> {
    let map = context.intrinsics().constructors().array().prototype().get(js_string!("map"), context)?;
    let mapped = map.to_object(context)?.call(call.this, call.arguments, context)?;
    flatten(&mapped, 1.0, context)
}

fn flatten(array: &JsValue, depth: f64, context: &mut Context) -> JsResult<JsValue> {
    let mut items = Vec::new();
    flatten_into(&mut items, array, depth, context)?;
    Ok(JsArray::from_iter(items, context).into())
}

fn flatten_into(
    items: &mut Vec<JsValue>,
    array: &JsValue,
    depth: f64,
    context: &mut Context,
) -> JsResult<()> {
    let (length, array) = (checked_length(array, context)?, array.to_object(context)?);
    for index in 0..length {
        meter::check(context)?;
        if !array.has_property(index, context)? {
            continue;
        }
        let item = array.get(index, context)?;
        if depth >= 1.0 && item.as_object().is_some_and(|item| item.is_array()) {
            flatten_into(items, &item, depth - 1.0, context)?;
        } else {
            items.push(item);
            check_array_length(items.len())?;
        }
    }
    Ok(())
}

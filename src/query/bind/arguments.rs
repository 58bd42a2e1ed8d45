//! The arguments of a function: from the body of a POST, or else from the parameters that have their names.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::{Flaw, decode, listed};
use crate::query::{Argument, Parameter, Signature};

/// One argument for each of the signature's parameters. It takes those of a GET out of `parameters`.
pub(super) fn take(
    signature: &Signature,
    parameters: &mut Vec<Parameter>,
    posted: Option<&str>,
) -> Result<Vec<Argument>, Flaw> {
    let mut arguments = vec![Argument::LeftOut; signature.parameters.len()];
    let place_of = |name: &str| signature.parameters.iter().position(|parameter| parameter.name == name);
    let in_parameter = |name: &str, flaw: String| Flaw::from(flaw).in_parameter(name);
    if let Some(posted) = posted {
        let members: BTreeMap<String, &RawValue> =
            serde_json::from_str(posted).map_err(|error| error.to_string())?;
        for (name, json) in members {
            let place = place_of(&name).ok_or_else(|| in_parameter(&name, unknown(signature)))?;
            arguments[place] =
                signature.parameters[place].read_json(json).map_err(|flaw| in_parameter(&name, flaw))?;
        }
        // Where it returns rows, such a name may be a column's, in a filter.
        let mut names = parameters.iter().map(|parameter| parameter.decoded_name());
        if let Some(name) = names.find(|name| !signature.returns_set && place_of(name).is_some()) {
            return Err(in_parameter(&name, "a POST gives its arguments in the body".into()));
        }
    } else {
        for parameter in std::mem::take(parameters) {
            let (name, value) = decode(parameter).map_err(|flaw| in_parameter(parameter.name, flaw))?;
            let Some(place) = place_of(&name) else {
                parameters.push(parameter);
                continue;
            };
            let earlier = std::mem::take(&mut arguments[place]);
            arguments[place] = signature.parameters[place]
                .read(&value, earlier)
                .map_err(|flaw| in_parameter(&name, flaw))?;
        }
    }
    Ok(arguments)
}

/// This comes after all else has been read, so that a misspelt argument is named for what it is.
pub(super) fn require_all(signature: &Signature, arguments: &[Argument]) -> Result<(), Flaw> {
    let mut given = signature.parameters.iter().zip(arguments);
    let has_variadic =
        given.clone().any(|(parameter, argument)| parameter.is_variadic && *argument != Argument::LeftOut);
    if let Some((skipped, _)) =
        given.clone().find(|(_, argument)| has_variadic && **argument == Argument::LeftOut)
    {
        return Err(format!(
            "{}: Postgres takes a variadic argument only with all that come before it",
            skipped.name
        )
        .into());
    }
    match given.find(|(parameter, argument)| parameter.is_required && **argument == Argument::LeftOut) {
        Some((missing, _)) => {
            Err(format!("{}: this argument is missing, and has no default", missing.name).into())
        }
        None => Ok(()),
    }
}

pub(super) fn unknown(signature: &Signature) -> String {
    let names: Vec<_> = signature.parameters.iter().map(|parameter| parameter.name.clone()).collect();
    format!("the function has no such argument. It has {}", listed(&names))
}

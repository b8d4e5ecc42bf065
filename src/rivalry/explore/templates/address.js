"use strict";

// The address holds the whole state, as in #text=…&form=question&scale=29-105-58*0&axis=features-29&strength=0.15.
// A scale is layer-feature-position, times its factor.
function readAddress(usualForm) {
  const values = new URLSearchParams(location.hash.slice(1));
  const get = (name) => values.get(name) ?? "";
  const scales = values.getAll("scale").map((each) => /^(\d+-\d+-\d+)\*([\d.]+)$/.exec(each)).filter(Boolean);
  return {
    typed: values.has("text") ? { text: get("text"), form: get("form") || usualForm, first: get("first"), second: get("second") } : null,
    factors: new Map(scales.map(([, key, factor]) => [key, Number(factor)])),
    axis: get("axis"),
    strength: Number(get("strength")) || 0,
  };
}

function addressOf({ typed: { text, ...rest }, factors = [], axis = "", strength = 0 }) {
  const scales = [...factors].map(([key, factor]) => ["scale", `${key}*${factor}`]);
  const others = [...Object.entries(rest), ...scales, ["axis", axis], ["strength", strength]];
  return `#${new URLSearchParams([["text", text], ...others.filter(([, value]) => value)])}`;
}

// The same state, as the server takes it.
function moveOf({ typed, factors, axis, strength }) {
  const scalings = [...factors].map(([key, factor]) => {
    const [layer, feature, position] = key.split("-").map(Number);
    return { layer, feature, position, factor };
  });
  return { typed, scalings, axis, strength };
}

mod cloudevents;
mod fixtures;
mod json;
mod robustness;
mod template;

mod errors;
mod fixture;
mod option_names;
mod reference;
mod reload;
mod routes;

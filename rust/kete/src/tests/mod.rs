mod destinations;
mod fixture;
mod routes;
mod templates;

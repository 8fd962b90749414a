//! Why a body template is rejected at start-up.

#[derive(Debug, thiserror::Error)]
pub enum BodyTemplateError {
    #[error("the template is not valid: {0}")]
    Syntax(#[from] minijinja::Error),
    #[error("the template uses the unknown variable {name:?}.{suggestion}")]
    UnknownVariable { name: String, suggestion: String },
    #[error("the template uses the unknown filter {name:?}.{suggestion}")]
    UnknownFilter { name: String, suggestion: String },
    #[error("the template uses the unknown test {name:?}")]
    UnknownTest { name: String },
    #[error("the template calls the unknown function {name:?}")]
    UnknownFunction { name: String },
    #[error(
        "the template calls the method {name:?}, but values have no methods. Use a filter, as in realm|upper"
    )]
    UnknownMethod { name: String },
    #[error("the template uses {keyword:?}, but it cannot load other files")]
    UnsupportedStatement { keyword: String },
}

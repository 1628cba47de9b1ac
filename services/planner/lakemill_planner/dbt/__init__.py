"""What only dbt projects need. It all ends in the same manifest."""

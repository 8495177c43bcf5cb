"""What train_starter.py is made of: shapes, streets, lidars, a ray caster and the networks."""
